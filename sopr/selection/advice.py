"""Which estimator, when: the decision tree that the tabular study supports (docs/study.md)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sopr.estimators.counts import is_tabular
from sopr.estimators.ratios import ratios_of
from sopr.estimators.returns import span
from sopr.method import Problem
from sopr.policies.bound import BoundPolicy

MIN_COVERAGE = 0.99
MIN_EFFECTIVE_SHARE = 0.5
MIN_EFFECTIVE_EPISODES = 30


@dataclass(frozen=True)
class Situation:
    """What a log shows about the candidates, without any ground truth.

    Attributes:
        mismatch: the log of a step's mean squared importance ratio; 0 for the log's own policy.
        horizon: the steps that count in a return.
        propensities: whether they were logged.
        coverage: the share of the candidates' actions that the log also takes.
        episodes: how many the log has.
        tabular: whether states and actions are both whole numbers.
    """

    mismatch: float
    horizon: float
    propensities: bool
    coverage: float
    episodes: int
    tabular: bool


def recommend(situation: Situation) -> tuple[str, str]:
    """An estimator, and why."""
    share = math.exp(-situation.mismatch * situation.horizon)
    if not situation.tabular:
        return "model", "importance weights cannot value a network's deterministic actions"
    if situation.coverage < MIN_COVERAGE:
        return "fqe", (
            f"the log takes only {situation.coverage:.0%} of a candidate's actions, and no "
            "weighting can stand in for the rest"
        )
    if not situation.propensities:
        return (
            "fqe",
            "the log has no propensities, and errors in cloned ones multiply along an episode",
        )
    left = f"mismatch × horizon leaves importance weights about {share:.0%} of the episodes"
    if share < MIN_EFFECTIVE_SHARE or share * situation.episodes < MIN_EFFECTIVE_EPISODES:
        return "fqe", f"{left} ({share * situation.episodes:.0f}), too few to weigh"
    return "wdr", f"{left}, enough to correct Q without trusting that the states are Markov"


def assess(problem: Problem, candidates: Sequence[BoundPolicy]) -> Situation:
    """The situation of the candidate that the log suits least."""
    ratios, log = ratios_of(problem), problem.log
    mismatch, coverage = 0.0, 1.0
    for candidate in candidates:
        with np.errstate(all="ignore"):
            weighed = ratios.weigh(candidate)
            steps = np.exp(weighed.weights.log_ratios)
            excess = np.log(np.mean(steps**2)) - 2 * np.log(np.mean(steps))
        mismatch = max(mismatch, float(np.nan_to_num(excess, nan=np.inf)))
        coverage = min(coverage, 1 - weighed.unseen)
    horizon = min(span(problem.options.gamma, problem.horizon), float(log.lengths.mean()))
    logged = log.log_probs is not None
    return Situation(mismatch, horizon, logged, coverage, len(log.starts), is_tabular(log))
