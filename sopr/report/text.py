"""Names and numbers as text, for every kind of output."""

import os
from collections.abc import Sequence

from sopr.method import FLAGS
from sopr.report.printable import printable
from sopr.selection.ranking import NEAR, Ranking

_CLEAR, _OPEN = 0.8, 0.5
_NAMED = 3


def short_names(names: Sequence[str]) -> list[str]:
    """Names without the folder that they all share, so that files of one name stay distinct."""
    shared = os.path.commonprefix(names).rpartition(os.sep)[0]  # noqa: RUF071
    return [printable(name[len(shared) + 1 :] if shared else name) for name in names]


def number(value: float | None) -> str:
    """About four significant digits; a dash for none."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"


def share(value: float | None) -> str:
    """A percentage; nothing for none."""
    return "" if value is None else f"{value:.0%}"


def verdict(ranking: Ranking) -> str:
    """The recommendation in plain words, with any near-ties, flags and advice."""
    policies = [entry.policy for entry in ranking]
    names = dict(zip(policies, short_names(policies), strict=True))
    top, *others = ranking
    name, near = names[top.policy], [names[e.policy] for e in others if e.near_tie]
    if top.rank is None:
        return "This method cannot tell: every estimate broke down."
    if not others:
        return f"{name} is the only candidate."
    if others[0].rank == 1:
        lead = f"{name} and {near.pop(0)} tie for first."
    elif top.p_best is None:
        lead = f"{name} ranks first, but this method cannot say how surely."
    elif top.p_best >= _CLEAR and not top.flags:
        lead = f"Deploy {name}: its chance of being best is {min(top.p_best, 0.99):.0%}."
    elif top.p_best >= _OPEN:
        lead = f"{name} ranks first, with a {min(top.p_best, 0.99):.0%} chance of being best."
    else:
        lead = f"The log cannot decide. {name} leads, with a {top.p_best:.0%} chance of being best."
    listed = near[:_NAMED] + [f"{len(near) - _NAMED} more"] * (len(near) > _NAMED)
    broken = sum(entry.rank is None for entry in others)
    dark = sum("unsupported" in e.flags and (e.high or 0) > (top.value or 0) for e in others)
    trial = None if lead.startswith("Deploy") else ranking.try_next
    parts = (
        lead,
        top.flags and f"It is flagged: {', '.join(top.flags)}.",
        near and f"In a near-tie with it: {', '.join(listed)}.",
        dark and f"{dark} that the log says little of could be better.",
        broken and f"{broken} could not be ranked.",
        trial and f"If you can try one for real, try {names[trial]}.",
    )
    return " ".join(str(part) for part in parts if part)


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
        "P(best)": [share(entry.p_best) for entry in ranking],
        "ESS": [
            f"{entry.details['effective_sample_size']:,.0f}"
            if "effective_sample_size" in entry.details
            else ""
            for entry in ranking
        ],
        "flags": [" ".join(["near-tie"] * e.near_tie + e.flags) for e in ranking],
    }
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def reason_columns(ranking: Ranking) -> dict[str, list[str]]:
    """What each of `auto`'s components said, and how far it was trusted. Empty for the others."""
    columns = {}
    for key, (heading, form) in {
        "estimator_value": ("estimator", number),
        "estimator_trust": ("trust", share),
        "caution": ("caution", number),
        "labels_shift": ("labels add", number),
        "labels_trust": ("doubt removed", share),
    }.items():
        if key in ranking[0].details:
            columns[heading] = [form(entry.details.get(key)) for entry in ranking]
    return {"policy": short_names([e.policy for e in ranking]), **columns} if columns else {}


def footnotes(ranking: Ranking) -> list[str]:
    """What each flag in the table means, then the method's own notes."""
    used = {flag for entry in ranking for flag in entry.flags}
    near = f"near-tie: it has at least a {NEAR:.0%} chance of beating the first."
    return [
        *[near] * any(entry.near_tie for entry in ranking),
        *(f"{flag}: {meaning}." for flag, meaning in FLAGS.items() if flag in used),
        *ranking.notes,
    ]
