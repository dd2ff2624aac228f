"""Tables for the terminal."""

import io
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console, RenderableType
from rich.table import Column, Table

from sopr.report.printable import printable
from sopr.report.text import footnotes, number, ranking_columns, reason_columns
from sopr.selection.ranking import Ranking

_WORDS = ("policy", "flags", "method", "task")
_EXPLAINED = 5


def _render(*parts: RenderableType) -> str:
    text, width = io.StringIO(), shutil.get_terminal_size().columns
    console = Console(
        file=text, width=width, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    for part in parts:
        console.print(part)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines()).rstrip()


def _table(columns: Mapping[str, Sequence[str]]) -> Table:
    headings = (
        Column(name, overflow="fold")
        if name in _WORDS
        else Column(name, justify="right", no_wrap=True)
        for name in columns
    )
    table = Table(
        *headings, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for row in zip(*columns.values(), strict=True):
        table.add_row(*row)
    return table


def table_text(title: str, columns: Mapping[str, Sequence[str]]) -> str:
    """A titled table."""
    return _render(printable(title), "", _table(columns))


def ranking_text(ranking: Ranking, extra: Mapping[str, Sequence[str]] | None = None) -> str:
    """The verdict, the table with any `extra` columns, and the notes."""
    table = _table({**ranking_columns(ranking), **(extra or {})})
    parts: list[RenderableType] = [f"{ranking.method}: {ranking.verdict}", "", table, ""]
    if reasons := reason_columns(ranking):
        shown = {heading: cells[:_EXPLAINED] for heading, cells in reasons.items()}
        parts += ["Why, for the first few:", "", _table(shown), ""]
    return _render(*parts, *map(printable, footnotes(ranking)))


def facts_text(facts: Mapping[str, Any]) -> str:
    """One line for each fact."""
    table = Table(
        Column(no_wrap=True), Column(overflow="fold"), box=None, show_header=False, pad_edge=False
    )
    for name, value in facts.items():
        table.add_row(printable(name.replace("_", " ")), printable(_plain(value)))
    return _render(table)


def _plain(value: Any) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case None | []:
            return "none"
        case int():
            return f"{value:,}"
        case float():
            return number(value)
        case list() | tuple():
            return ", ".join(map(_plain, value))
        case dict():
            return ", ".join(f"{key}={_plain(each)}" for key, each in value.items())
    return str(value)
