"""`Ranking`: one method's verdict on some candidates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sopr.method import Score, Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NEAR = 0.3
"""A candidate with this chance of beating the first is in a near-tie with it."""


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
    near_tie: bool = False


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
    def try_next(self) -> str | None:
        """By `auto`: the candidate that could turn out best by the widest margin."""
        gains = {entry.policy: entry.details.get("trial_gain", 0) for entry in self.entries}
        return max(gains, key=gains.__getitem__) if max(gains.values()) > 0 else None

    @property
    def verdict(self) -> str:
        """The recommendation, in plain words."""
        from sopr.report.text import verdict

        return verdict(self)

    def to_dict(self) -> dict[str, Any]:
        """Plain data: one of the `results` of `sopr rank --json`."""
        return {
            "method": self.method,
            "ranking": [asdict(entry) for entry in self.entries],
            "gamma": self.gamma,
            "verdict": self.verdict,
            "try_next": self.try_next,
            "notes": list(self.notes),
        }

    def to_csv(self, path: str | Path) -> None:
        """Write one row for each candidate."""
        from sopr.report.export import ranking_rows, write_csv

        write_csv(Path(path), ranking_rows([self]))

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
        from sopr.report.decision import ranking_fragment

        return ranking_fragment(self)


def chances_of_best(scores: Sequence[Score]) -> list[float | None]:
    """The share of paired draws that each one wins; unknown if any has no draws."""
    draws = [score.draws for score in scores if score.draws is not None]
    if not scores or len(draws) < len(scores):
        return [None] * len(scores)
    wins = np.array(draws) == np.max(draws, axis=0)
    return list((wins / wins.sum(axis=0)).mean(axis=1).tolist())


def make_entry(name: str, score: Score) -> Entry:
    """A candidate's row, before it is compared with others."""
    details = {key: float(value) for key, value in score.details.items() if np.isfinite(value)}
    entry = Entry(name, flags=list(score.flags), details=details)
    if "broke-down" in score.flags:
        return entry
    low, high = score.interval or (None, None)
    return replace(entry, score=score.score, value=score.value, low=low, high=high)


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
        replace(
            make_entry(name, score),
            rank=first_place.setdefault(score.score, place),
            p_best=chance,
            near_tie=place > 1 and _is_near(score, sound[0][1]),
        )
        for place, ((name, score), chance) in enumerate(zip(sound, chances, strict=True), 1)
    ]
    entries += [make_entry(name, score) for name, score in pairs if "broke-down" in score.flags]
    return Ranking(method, entries, tuple(scores.notes), scores.gamma, given)


def _is_near(score: Score, first: Score) -> bool:
    if score.score == first.score or score.draws is None or first.draws is None:
        return score.score == first.score
    return bool((score.draws >= first.draws).mean() >= NEAR)
