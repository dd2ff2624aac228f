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
    report: Path | None = None
    """Also write a self-contained HTML page."""

    def check(self, inputs: Iterable[str | Path | None]) -> None:
        """Refuse a report that could not be written, before the work starts."""
        if self.report is not None:
            check_output(self.report, inputs)

    def page(self, title: str, parts: Callable[[], Sequence[Mapping[str, Any]]]) -> None:
        """Write the report, if one was asked for."""
        if self.report is not None:
            from sopr.report.page import write_page

            write_page(self.report, title, parts(), shlex.join(["sopr", *command_line]))


def show(as_json: bool, data: Mapping[str, Any], text: str) -> None:
    """Print a result to stdout."""
    print(json.dumps(data, indent=2, allow_nan=False) if as_json else text)


def chosen(**flags: Any) -> dict[str, Any]:
    """The flags that were given."""
    return {name: value for name, value in flags.items() if value is not None}
