"""The end of every page: what it takes to get the same result again."""

import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sopr.files import sha256
from sopr.report.page import Section, section
from sopr.report.printable import printable


def _dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def repeat_sections(
    command: str, settings: Mapping[str, Any], inputs: Iterable[str | Path | None]
) -> list[Section]:
    """The command and versions, the settings, and a checksum of each input that is a file."""
    versions = ", ".join(f"{name} {version(name)}" for name in ("sopr", "torch", "numpy"))
    settings = dict(_dotted(settings))
    values = [printable(json.dumps(value, ensure_ascii=False)) for value in settings.values()]
    files = [Path(name) for name in inputs if name is not None and Path(name).is_file()]
    return [
        section("To repeat this", notes=[command, versions]),
        section(columns={"setting": list(map(printable, settings)), "value used": values}),
        section(
            columns={
                "input": [printable(str(path)) for path in files],
                "SHA-256 starts": [sha256(path)[:16] for path in files],
            }
        ),
    ]
