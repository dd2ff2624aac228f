"""The flags that commands share, and the output that they select."""

import json
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from sopr.files import check_output

command_line: list[str] = []
"""The running command's arguments, which a report repeats."""

Json = Annotated[bool, Parameter(name="--json", help="Print JSON instead of text.")]
Ray = Annotated[
    str | None,
    Parameter(name="--ray", help="Run the jobs on the Ray cluster whose head is at HOST:PORT."),
]


@Parameter(name="*", group="Settings")
@dataclass(frozen=True)
class Flags:
    """Settings. A flag overrides `--set`, which overrides the config."""

    config: Path | None = None
    """A TOML file of settings."""
    set: list[str] | None = None
    """One setting, such as fqe.steps=2000. May be repeated."""
    seed: int | None = None
    """The same seed gives the same result (default 0)."""
    gamma: float | None = None
    """The discount in a return (default 1)."""
    horizon: int | None = None
    """The steps in a return (default: the longest episode, or the task's limit)."""
    device: str | None = None
    """cpu, cuda, ... (default: a GPU if there is one)."""

    def settings(self, **tables: Mapping[str, Any]) -> dict[str, Any]:
        """The config, with the flags and a command's own `tables` laid over it."""
        from sopr.settings import merged, read_config

        flags = {key: getattr(self, key) for key in ("seed", "gamma", "horizon", "device")}
        return merged(read_config(self.config, self.set or ()), flags | tables)


@Parameter(name="*", group="Output")
@dataclass(frozen=True)
class Output:
    """Where results go."""

    json: Json = False
    csv: Path | None = None
    """Also write the results as a table."""
    report: Path | None = None
    """Also write a self-contained HTML page."""

    def check(self, inputs: Sequence[str | Path | None]) -> None:
        """Refuse a file that could not be written, before the work starts."""
        for path, other in ((self.report, self.csv), (self.csv, None)):
            if path is not None:
                check_output(path, [*inputs, other])

    def page(
        self,
        title: str,
        parts: Callable[[], Sequence[dict[str, Any]]],
        settings: Mapping[str, Any],
        inputs: Iterable[str | Path | None] = (),
    ) -> None:
        """Write the report, if one was asked for."""
        if self.report is not None:
            from sopr.report.page import write_page
            from sopr.report.repeat import repeat_sections

            command = shlex.join(["sopr", *command_line])
            write_page(self.report, title, [*parts(), *repeat_sections(command, settings, inputs)])

    def table(self, rows: Iterable[Mapping[str, Any]]) -> None:
        """Write the CSV, if one was asked for."""
        if self.csv is not None:
            from sopr.report.export import write_csv

            write_csv(self.csv, rows)


def show(as_json: bool, data: Mapping[str, Any], text: str) -> None:
    """Print a result to stdout."""
    print(json.dumps(data, indent=2, allow_nan=False) if as_json else text)


def chosen(**flags: Any) -> dict[str, Any]:
    """The flags that were given."""
    return {name: value for name, value in flags.items() if value is not None}
