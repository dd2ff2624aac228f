"""Names and numbers as text, for every kind of output."""

import os
from collections.abc import Sequence

from sopr.method import FLAGS
from sopr.report.printable import printable
from sopr.selection.ranking import Ranking


def short_names(names: Sequence[str]) -> list[str]:
    """Names without the folder that they all share, so that files of one name stay distinct."""
    shared = os.path.commonprefix(names).rpartition(os.sep)[0]  # noqa: RUF071
    return [printable(name[len(shared) + 1 :] if shared else name) for name in names]


def number(value: float | None) -> str:
    """About four significant digits; a dash for none."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def ranking_columns(ranking: Ranking) -> dict[str, list[str]]:
    """The table's cells by heading, without the columns that this method leaves empty."""
    has_values = any(entry.value is not None for entry in ranking)
    columns = {
        "#": [str(entry.rank or "–") for entry in ranking],
        "policy": short_names([entry.policy for entry in ranking]),
        "value" if has_values else "score": [
            number(e.value if has_values else e.score) for e in ranking
        ],
        "90% interval": [
            "" if e.low is None else f"{number(e.low)} to {number(e.high)}" for e in ranking
        ],
        "P(best)": ["" if entry.p_best is None else f"{entry.p_best:.0%}" for entry in ranking],
        "ESS": [
            f"{entry.details['effective_sample_size']:,.0f}"
            if "effective_sample_size" in entry.details
            else ""
            for entry in ranking
        ],
        "flags": [" ".join(entry.flags) for entry in ranking],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def footnotes(ranking: Ranking) -> list[str]:
    """What each flag in the table means, then the method's own notes."""
    used = {flag for entry in ranking for flag in entry.flags}
    return [
        *(f"{flag}: {meaning}." for flag, meaning in FLAGS.items() if flag in used),
        *ranking.notes,
    ]
