"""The sections of a page that says which policy to deploy."""

from collections.abc import Sequence

from sopr.report.page import TEMPLATES, Columns, Section, section
from sopr.report.text import footnotes, number, ranking_columns, reason_columns, share, short_names
from sopr.selection.ranker import Ranker
from sopr.selection.ranking import Ranking
from sopr.supervised.training import pair_accuracy

_COVERAGE = {
    "supported_share": ("steps that the log supports", share),
    "unseen_share": ("actions unlike the log's", share),
    "outside_share": ("steps outside its range", share),
    "distance_to_labelled": ("distance to a labelled policy", number),
}


def _bars(ranking: Ranking) -> list[dict[str, float]]:
    spans = []
    for entry in ranking:
        at = entry.score if entry.value is None else entry.value
        ends = (at, at) if entry.low is None else (entry.low, entry.high)
        spans.append([x for x in (ends[0], at, ends[1]) if x is not None])
    least = min((x for span in spans for x in span), default=0)
    width = max((x for span in spans for x in span), default=0) - least or 1
    return [
        {
            name: round(100 * (x - least) / width, 1)
            for name, x in zip(("low", "at", "high"), span, strict=False)
        }
        for span in spans
    ]


def ranking_fragment(ranking: Ranking) -> str:
    """A ranking for a notebook."""
    part = section("", ranking.verdict, ranking_columns(ranking), footnotes(ranking))
    return TEMPLATES.get_template("section.html").render(part=part)


def _agreement(rankings: Sequence[Ranking]) -> Section:
    """Each candidate's rank under each method, or else what `auto`'s components said."""
    if len(rankings) == 1:
        text = "This is one method's view. Repeat --method to compare it with others."
        if reasons := reason_columns(rankings[0]):
            text = (
                "The estimator works from the log, and is trusted as far as the log backs it. "
                "Caution lowers a value that it does not back, and labelled policies that act like "
                "a candidate then correct it."
            )
        return section("Where the methods agree", text, reasons)
    names = [entry.policy for entry in rankings[0]]
    columns = {"policy": short_names(names)}
    for ranking in rankings:
        ranks = {entry.policy: entry.rank for entry in ranking}
        columns[ranking.method] = [str(ranks[name] or "–") for name in names]
    firsts = {ranking[0].policy for ranking in rankings if ranking[0].rank}
    text = "Those that gave a ranking agree" if len(firsts) == 1 else "They disagree"
    return section("Where the methods agree", f"{text} on the best. These are ranks.", columns)


def _coverage(rankings: Sequence[Ranking]) -> Section:
    names = [entry.policy for entry in rankings[0]]
    columns = {"policy": short_names(names)}
    for key, (heading, form) in _COVERAGE.items():
        found = {e.policy: e.details[key] for r in rankings[::-1] for e in r if key in e.details}
        if found:
            columns[heading] = [form(found.get(name)) for name in names]
    text = "No method can value what the log never shows."
    return section("How well the log covers each candidate", text, columns)


def held_out_sections(rankers: Sequence[Ranker]) -> list[Section]:
    """How well each ranker that learnt from labels predicted those that it was not shown."""
    parts = []
    for ranker in rankers:
        if (held_out := ranker.scorer.held_out).size:
            from sopr.report.plots import plot_held_out

            text = (
                f"{ranker.method} ordered {pair_accuracy(*held_out):.0%} of the pairs among "
                f"{held_out.shape[1]} labelled policies rightly, weighted by their gap in rank."
            )
            title = "How well held-out labels were predicted"
            parts.append(section(title, text, figure=plot_held_out(held_out)))
    return parts


def decision_sections(
    rankings: Sequence[Ranking], rankers: Sequence[Ranker], extra: Columns | None = None
) -> list[Section]:
    """The first method's recommendation, each method's table, and then the evidence."""
    tables = [
        section(
            f"The candidates, by {ranking.method}",
            ranking.verdict if index else "",
            {**ranking_columns(ranking), **(extra or {})},
            footnotes(ranking),
            bars=_bars(ranking),
        )
        for index, ranking in enumerate(rankings)
    ]
    return [
        section(lead=rankings[0].verdict),
        *tables,
        _agreement(rankings),
        *held_out_sections(rankers),
        _coverage(rankings),
    ]
