"""Results as CSV."""

import csv
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sopr.files import atomic
from sopr.policies.labels import FORMULA_STARTS
from sopr.report.printable import printable
from sopr.selection.ranking import Ranking


def ranking_rows(rankings: Iterable[Ranking]) -> Iterator[dict[str, Any]]:
    """One row for each method and candidate, with a column for each of its details."""
    for ranking in rankings:
        for entry in ranking:
            row = {"method": ranking.method, **asdict(entry), "flags": " ".join(entry.flags)}
            details = row.pop("details")
            yield row | details


def _inert(cell: Any) -> Any:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and runs no formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(FORMULA_STARTS) + printable(cell)


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the rows under all the headings that any of them has."""
    cells = [{name: _inert(cell) for name, cell in row.items()} for row in rows]
    headings = dict.fromkeys(name for row in cells for name in row)
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(headings), quoting=csv.QUOTE_STRINGS)
        writer.writeheader()
        writer.writerows({name: row.get(name) for name in headings} for row in cells)
