"""The self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from sopr.files import atomic
from sopr.report.printable import printable
from sopr.report.text import footnotes, ranking_columns, short_names
from sopr.selection.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Columns = Mapping[str, Sequence[str]]

_TEMPLATES = Environment(
    loader=PackageLoader("sopr.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)


def section(
    title: str = "",
    lead: str = "",
    columns: Columns | None = None,
    notes: Sequence[str] = (),
    figure: Figure | None = None,
    bars: Sequence[Mapping[str, float] | None] = (),
) -> dict[str, Any]:
    """One part of a page. `bars` place each row's value and interval, in percent of the width."""
    image = ""
    if figure is not None:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
        image = base64.b64encode(buffer.getvalue()).decode()
    return {
        "title": printable(title),
        "lead": printable(lead),
        "columns": columns or {},
        "rows": list(zip(*(columns or {}).values(), strict=True)),
        "notes": [printable(note) for note in notes],
        "image": image,
        "bars": bars,
    }


def ranking_section(ranking: Ranking, extra: Columns | None = None) -> dict[str, Any]:
    """The verdict, then the table with a bar for each candidate, then the notes."""
    spans = []
    for entry in ranking:
        at = entry.score if entry.value is None else entry.value
        ends = (at, at) if entry.low is None else (entry.low, entry.high)
        spans.append([x for x in (ends[0], at, ends[1]) if x is not None])
    least = min((x for span in spans for x in span), default=0)
    width = max((x for span in spans for x in span), default=0) - least or 1
    bars = [
        {
            k: round(100 * (x - least) / width, 1)
            for k, x in zip(("low", "at", "high"), span, strict=False)
        }
        for span in spans
    ]
    columns = {**ranking_columns(ranking), **(extra or {})}
    return section(ranking.method, ranking.verdict, columns, footnotes(ranking), bars=bars)


def ranking_sections(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """A part for each ranking, and one that compares them."""
    parts = [ranking_section(ranking) for ranking in rankings]
    return [*parts, _agreement(rankings)] if len(rankings) > 1 else parts


def _agreement(rankings: Sequence[Ranking]) -> dict[str, Any]:
    """Each candidate's rank under each method."""
    names = [entry.policy for entry in rankings[0]]
    columns = {"policy": short_names(names)}
    for ranking in rankings:
        ranks = {entry.policy: entry.rank for entry in ranking}
        columns[ranking.method] = [str(ranks[name] or "–") for name in names]
    firsts = {ranking[0].policy for ranking in rankings if ranking[0].rank}
    lead = (
        "The methods that gave a ranking agree on the best."
        if len(firsts) == 1
        else "The methods disagree on the best."
    )
    return section("Ranks by method", lead, columns)


def ranking_fragment(ranking: Ranking) -> str:
    """A ranking for a notebook."""
    return _TEMPLATES.get_template("section.html").render(
        part={**ranking_section(ranking), "bars": ()}
    )


def write_page(path: Path, title: str, parts: Sequence[Mapping[str, Any]], command: str) -> None:
    """Write a page that needs no network and runs no script."""
    page = _TEMPLATES.get_template("page.html").render(
        title=title, parts=parts, command=printable(command)
    )
    with atomic(path) as scratch:
        scratch.write_text(page, "utf-8")
