"""Fitting `auto`, scoring with it, adding a label to it, and its stored form."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sopr.arrays import named, prefixed, under
from sopr.errors import InputError
from sopr.estimators.doubly_robust import WDR
from sopr.estimators.learn_dynamics import Curve, ModelSettings, dynamics_of
from sopr.method import Method, Options, Problem, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy
from sopr.selection.advice import assess, recommend
from sopr.selection.auto.belief import AutoSettings, Belief, believe
from sopr.selection.auto.draws import CONTENDERS, joint_draws
from sopr.selection.auto.opinions import Opinions, joined
from sopr.selection.auto.sources import (
    Counted,
    Source,
    long_enough,
    make_source,
    open_ended,
    restore_source,
)
from sopr.selection.auto.yardsticks import Yardsticks, make_yardsticks, opinions_of
from sopr.settings import parse

MAX_LABELS = 2000
_OUTLAST = (
    "The log shows no time limit, and {} of the candidates may last longer than was simulated. "
    "Give --horizon, the task's limit, to value them in full."
)
_AT_ODDS = "The labels are far from the estimator's values: do they measure the same return?"
_READINGS = {
    "trusted": "",
    "doubted": "The labels stray from the estimator where the log backs it, so it counts less.",
    "rescaled": "The labels are not on the scale of the log's returns, so values follow theirs.",
    "ignored": "The estimator does not explain the labels, so only they are used.",
}


@dataclass(frozen=True, eq=False)
class AutoScorer:
    """A source of opinions, and the labels that correct them.

    Attributes:
        known: the opinions of the labelled policies; None if there are none.
        labels: (2, policy) their returns and standard errors. Ranks stand here as returns.
        open_ended: whether the horizon is a guess.
    """

    settings: AutoSettings
    source: Source
    yardsticks: Yardsticks
    known: Opinions | None
    labels: np.ndarray
    are_returns: bool
    open_ended: bool
    seed: int
    curves: Mapping[str, Curve] = field(default_factory=dict)

    def opinions(self, policies: Sequence[BoundPolicy]) -> Opinions:
        """What the source says of these policies."""
        return opinions_of(self.source, self.yardsticks, policies)

    def _believe(self, known: Opinions) -> Belief:
        return believe(self.settings, float(self.yardsticks.reach[0]), known, *self.labels)

    @cached_property
    def _belief(self) -> Belief | None:
        return None if self.known is None else self._believe(self.known)

    def score(self, candidates: Sequence[BoundPolicy]) -> Scores:
        """Forecast each return. A candidate's value and interval do not depend on the others."""
        notes = list(self.notes)
        if self.known is None and isinstance(self.source, Counted):
            name, reason = recommend(assess(self.source.problem, candidates))
            chosen = f"With no labels, {name} was chosen because {reason}."
            if name == "wdr":
                scores = WDR.fit(self.source.problem).score(candidates)
                return replace(scores, notes=[chosen, *scores.notes])
            notes.insert(0, chosen)
        opinions = self.opinions(candidates)
        if self.open_ended and (outlasting := int((opinions.lasting > 0.1).sum())):
            notes.append(_OUTLAST.format(outlasting))
        return Scores(self._forecast(opinions, [each.name for each in candidates]), notes)

    def _forecast(self, opinions: Opinions, names: Sequence[str]) -> list[Score]:
        belief = self._belief or self._believe(opinions[:0])
        centre, scale, explained = belief.forecast(opinions)
        width = belief.width(scale)
        rows = np.lexsort((names, -(centre + width)))[:CONTENDERS]
        covariance = belief.covariance(opinions[rows])
        drawn = joint_draws(centre[rows], covariance, belief.freedom, self.seed)
        draws = dict(zip(rows.tolist(), drawn, strict=True))
        gains = (centre + width - centre.max()).clip(0)
        trust = belief.reading(opinions).support
        before = belief.prior_mean(opinions)
        # An episode that outlasts a guessed horizon may go on as long again.
        more = self.open_ended * opinions.lasting * centre
        low, high = centre - width + more.clip(max=0), centre + width + more.clip(0)
        unsupported = belief.unsupported(opinions, explained)
        high = belief.raised(high, unsupported)
        each = []
        for i, value in enumerate(centre.tolist()):
            details = {
                "supported_share": opinions.support[i],
                "estimator_value": opinions.value[i],
                "estimator_trust": trust[i],
                "caution": before[i] - opinions.value[i],
                "trial_gain": gains[i],
            }
            if self.known is not None:
                details |= {"labels_shift": value - before[i], "labels_trust": explained[i]}
            each.append(
                Score(
                    value,
                    value if self.are_returns else None,
                    (float(low[i]), float(high[i])) if self.are_returns else None,
                    draws.get(i, np.broadcast_to(value, drawn.shape[1])),
                    flagged(unsupported=unsupported[i]),
                    details,
                )
            )
        return each

    def learn(self, policy: BoundPolicy, value: float, stderr: float) -> AutoScorer:
        """This scorer with one more label."""
        known = joined([*filter(None, [self.known]), self.opinions([policy])])
        return replace(self, known=known, labels=np.column_stack([self.labels, (value, stderr)]))

    @property
    def notes(self) -> Sequence[str]:
        """What the estimator is, and what the labels made of it."""
        if self._belief is None:
            return [self.source.note, "There are no labels to check the estimator against."]
        notes = [
            f"{self.source.note} {self.labels.shape[1]} labels correct it.",
            _READINGS[self._belief.reading.name],
            _AT_ODDS * (self._belief.size > 25),
            "The labels are ranks, so there are no values." * (not self.are_returns),
        ]
        return list(filter(None, notes))

    @property
    def held_out(self) -> np.ndarray:
        """Each label's forecast from the others, and the label."""
        if self._belief is None:
            return np.empty((2, 0))
        return np.array([self._belief.left_out(), self.labels[0]])

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Its settings and arrays."""
        source, arrays = self.source.state()
        parts = {
            "source": arrays,
            "yardsticks": named(self.yardsticks),
            "known": named(self.known) if self.known else {},
        }
        data = {
            "settings": asdict(self.settings),
            "source": source,
            "labels": self.labels.shape[1],
            "are_returns": self.are_returns,
            "open_ended": self.open_ended,
        }
        return data, prefixed(parts) | {"labels": self.labels}


def _as_returns(ranks: np.ndarray, known: Opinions, reach: float) -> np.ndarray:
    """Stand-ins for ranks: the estimator's values, dealt out again in the ranks' order."""
    places = np.linspace(-1, 1, len(ranks))
    # The slope keeps the order strict where the estimator cannot tell the policies apart.
    values = np.sort(known.value) + places * max(0.1 * known.value.std(), 1e-3 * reach)
    ties = ranks[:, None] == np.sort(ranks)
    returns = ties @ values / ties.sum(axis=1)
    return np.array([returns, np.full(len(ranks), 0.1 * np.ptp(values) / len(ranks))])


def fit(problem: Problem) -> AutoScorer:
    """Fit the estimator, and ask it about the labelled policies."""
    if len(problem.policies) > MAX_LABELS:
        raise InputError(
            f"expected at most {MAX_LABELS:,} labels for auto, found {len(problem.policies):,}."
        )
    guessed, problem = open_ended(problem), long_enough(problem)
    source, yardsticks = make_source(problem), make_yardsticks(problem)
    known, labels, given = None, np.empty((2, 0)), problem.labels
    if given is not None:
        known = opinions_of(source, yardsticks, problem.policies)
        stderr = np.zeros(len(known)) if given.stderr is None else abs(given.stderr)
        labels = np.array([given.values, stderr])
        if not given.are_returns:
            labels = _as_returns(given.values, known, float(yardsticks.reach[0]))
    curves = {} if isinstance(source, Counted) else {"loss/simulator": dynamics_of(problem)[1]}
    settings, are_returns = problem.settings(AutoSettings, "auto"), not given or given.are_returns
    seed = problem.options.seed
    return AutoScorer(
        settings, source, yardsticks, known, labels, are_returns, guessed, seed, curves
    )


def restore(
    data: Mapping[str, Any], arrays: Mapping[str, np.ndarray], options: Options
) -> AutoScorer:
    """The scorer whose `state` this is."""
    known = under("known", arrays)
    return AutoScorer(
        parse(AutoSettings, data["settings"], "auto"),
        restore_source(data["source"], under("source", arrays), options),
        Yardsticks(**under("yardsticks", arrays)),
        Opinions(**known) if known else None,
        arrays["labels"],
        data["are_returns"],
        data["open_ended"],
        options.seed,
    )


AUTO = Method(fit, restore, {"auto": AutoSettings, "model": ModelSettings}, "used")
