"""`Ranking`: one method's verdict on some candidates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sopr.method import Score, Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CLEAR = 0.8


@dataclass(frozen=True)
class Entry:
    """One candidate's row. If its estimate broke down, every number is None."""

    policy: str
    rank: int | None = None
    score: float | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    p_best: float | None = None
    flags: list[str] = field(default_factory=list)
    details: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Ranking:
    """The candidates, best first. It prints as a table, and iterates over its `Entry`s."""

    method: str
    entries: Sequence[Entry]
    notes: Sequence[str] = ()
    gamma: float | None = None
    given: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def best(self) -> Any:
        """The top candidate as it was given (its key, in a mapping); None if all broke down."""
        top = self.entries[0]
        return None if top.rank is None else self.given.get(top.policy, top.policy)

    @property
    def verdict(self) -> str:
        """The recommendation, in plain words."""
        top, *others = self.entries
        broken = sum(entry.rank is None for entry in others)
        if top.rank is None:
            return "This method cannot tell: every estimate broke down."
        if not others:
            return f"{top.policy} is the only candidate."
        if others[0].rank == 1:
            text = f"{top.policy} and {others[0].policy} tie for first"
        elif top.p_best is None:
            text = f"{top.policy} ranks first, but this method cannot say how surely"
        elif top.p_best >= _CLEAR and not top.flags:
            text = f"Deploy {top.policy}: its chance of being best is {min(top.p_best, 0.99):.0%}"
        else:
            text = f"{top.policy} ranks first, with a {top.p_best:.0%} chance of being best"
        flagged = f" It is flagged: {', '.join(top.flags)}." if top.flags else ""
        return f"{text}.{flagged}" + (f" {broken} could not be ranked." if broken else "")

    def to_dict(self) -> dict[str, Any]:
        """Plain data: one of the `results` of `sopr rank --json`."""
        return {
            "method": self.method,
            "ranking": [asdict(entry) for entry in self.entries],
            "gamma": self.gamma,
            "notes": list(self.notes),
        }

    def plot(self) -> Figure:
        """A Matplotlib figure of the values and their intervals."""
        from sopr.report.plots import plot_ranking

        return plot_ranking(self)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, place: int) -> Entry:
        return self.entries[place]

    def __repr__(self) -> str:
        from sopr.report.terminal import ranking_text

        return ranking_text(self)

    def _repr_html_(self) -> str:
        from sopr.report.page import ranking_fragment

        return ranking_fragment(self)


def chances_of_best(scores: Sequence[Score]) -> list[float | None]:
    """The share of paired draws that each one wins; unknown if any has no draws."""
    draws = [score.draws for score in scores if score.draws is not None]
    if not scores or len(draws) < len(scores):
        return [None] * len(scores)
    wins = np.array(draws) == np.max(draws, axis=0)
    return list((wins / wins.sum(axis=0)).mean(axis=1).tolist())


def make_ranking(
    method: str, names: Sequence[str], scores: Scores, given: Mapping[str, Any]
) -> Ranking:
    """Order the candidates. Equal scores share a rank; broken estimates come last, with none."""
    pairs = sorted(zip(names, scores.each, strict=True), key=lambda pair: pair[0])
    sound = [(name, score) for name, score in pairs if "broke-down" not in score.flags]
    sound.sort(key=lambda pair: -pair[1].score)
    chances = chances_of_best([score for _, score in sound])
    first_place: dict[float, int] = {}
    entries = [
        Entry(
            name,
            first_place.setdefault(score.score, place),
            score.score,
            score.value,
            score.interval[0] if score.interval else None,
            score.interval[1] if score.interval else None,
            chance,
            list(score.flags),
            _details(score),
        )
        for place, ((name, score), chance) in enumerate(zip(sound, chances, strict=True), 1)
    ]
    entries += [
        Entry(name, flags=list(score.flags), details=_details(score))
        for name, score in pairs
        if "broke-down" in score.flags
    ]
    return Ranking(method, entries, tuple(scores.notes), scores.gamma, given)


def _details(score: Score) -> dict[str, float]:
    return {name: float(value) for name, value in score.details.items() if np.isfinite(value)}
