"""Importance sampling: plain, weighted, per-decision and weighted per-decision."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sopr.estimators import weights
from sopr.estimators.behaviour import BehaviourSettings
from sopr.estimators.estimator import estimator
from sopr.estimators.ratios import ImportanceSettings, Ratios, ratios_of
from sopr.method import Problem, Score, Scores
from sopr.policies.bound import BoundPolicy
from sopr.progress import track

_FORMULAS = (
    (weights.plain, False),
    (weights.weighted, True),
    (weights.per_decision, False),
    (weights.weighted_per_decision, True),
)


@np.errstate(all="ignore")
def _all_four(ratios: Ratios, candidate: BoundPolicy) -> list[Score]:
    """The weights cost more than the formulas, and are too large to keep for later."""
    weighed = ratios.weigh(candidate)
    # Clipping gives equal weights to a candidate that the log never follows, so ask `unseen` too.
    empty = not weighed.weights.effective_size or weighed.unseen > 0.999
    off_scale = abs(weighed.weights.log_mean) > ratios.max_log_mean
    return [
        ratios.score(
            formula(weighed.weights, ratios.rewards), weighed, empty if normalised else off_scale
        )
        for formula, normalised in _FORMULAS
    ]


def _estimate(which: int, problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    ratios = ratios_of(problem)
    results = problem.shared(
        "importance",
        lambda: [
            _all_four(ratios, each) for each in track(candidates, "Weighting", len(candidates))
        ],
        tuple(candidates),
    )
    return Scores([four[which] for four in results], ratios.notes)


IS, WIS, PDIS, WPDIS = (
    estimator(partial(_estimate, which), importance=ImportanceSettings, behaviour=BehaviourSettings)
    for which in range(len(_FORMULAS))
)
