"""Model-based evaluation: roll candidates out in an ensemble of learned simulators."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from sopr.estimators.behaviour import UNSEEN_SHARE, BehaviourSettings, behaviour_of
from sopr.estimators.counts import is_tabular
from sopr.estimators.estimator import estimator
from sopr.estimators.learn_dynamics import ModelSettings
from sopr.estimators.rollouts import Rollout, simulation_of
from sopr.estimators.tabular import solve
from sopr.method import LEVEL, Problem, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy

_LEFT_FLAG, _LEFT_BREAK = 0.1, 0.5
_DRAWS = 1000


def _score(rollout: Rollout, unseen: float, seed: int) -> Score:
    """The truth is taken for one more member, paired across candidates as the members are."""
    each = rollout.returns.mean(axis=1)
    value, members = float(each.mean()), len(each)
    flags = flagged(
        unseen_actions=unseen > UNSEEN_SHARE,
        left_range=rollout.outside > _LEFT_FLAG,
        broke_down=rollout.outside > _LEFT_BREAK,
    )
    details = {"unseen_share": unseen, "outside_share": rollout.outside}
    if flags:
        return Score(value, value, flags=flags, details=details)
    rng, errors = np.random.default_rng(seed), (each - value) * np.sqrt(1 + 1 / members)
    draws = rng.standard_normal((_DRAWS, members)) @ errors
    draws /= np.sqrt(rng.chisquare(members - 1, _DRAWS))
    width = float(stdtrit(members - 1, (1 + LEVEL) / 2) * errors.std(ddof=1))
    return Score(value, value, (value - width, value + width), value + draws, flags, details)


def _estimate(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    if is_tabular(problem.log):
        return solve(problem, candidates)
    scores = [
        _score(rollout, behaviour_of(problem).unseen(candidate), problem.options.seed)
        for candidate, rollout in zip(candidates, simulation_of(problem)(candidates), strict=True)
    ]
    note = "Intervals are the ensemble's spread, which misses errors that it shares."
    return Scores(scores, [note])


MODEL = estimator(_estimate, model=ModelSettings, behaviour=BehaviourSettings)
