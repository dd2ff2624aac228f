"""Three plain ways to rank, which a method must beat to have earned its size."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from sopr.estimators.estimator import estimator
from sopr.method import Method, Problem, Score, Scores
from sopr.policies.bound import BoundPolicy, one_hot

_STATES = 2048


def _actions(problem: Problem, policies: Sequence[BoundPolicy]) -> tuple[np.ndarray, np.ndarray]:
    """The logged actions on a sample of states, and each policy's there, as one row each."""
    log = problem.log
    rows = np.random.default_rng(problem.options.seed).integers(len(log), size=_STATES)
    taken = (
        one_hot(log.actions[rows], log.spaces.action_size) if log.discrete else log.actions[rows]
    )
    own = [policy.deployed(log.observations[rows]).ravel() for policy in policies]
    return taken.reshape(1, -1), np.array(own)


def _random(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    rng = np.random.default_rng([problem.options.seed, *problem.log.rewards[:64].view(np.uint32)])
    return Scores([Score(draw) for draw in rng.random(len(candidates)).tolist()])


def _closeness(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    """Minus the mean squared distance from the logged actions."""
    [distances] = cdist(*_actions(problem, candidates), "sqeuclidean") / _STATES
    return Scores([Score(-distance) for distance in distances.tolist()])


def _kernel(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    """Nadaraya-Watson regression from actions to labels, at the best leave-one-out bandwidth."""
    assert problem.labels is not None
    labels = problem.labels.values
    (_, known), (_, new) = _actions(problem, problem.policies), _actions(problem, candidates)
    among = cdist(known, known, "sqeuclidean")
    others = among + np.diag(np.full(len(known), np.inf))
    widths = (among.mean() or 1) * np.logspace(-2, 0, 9)
    errors = [np.square(softmax(-others / w, axis=1) @ labels - labels).sum() for w in widths]
    values = softmax(-cdist(new, known, "sqeuclidean") / widths[np.argmin(errors)], axis=1) @ labels
    return Scores([Score(v, v if problem.labels.are_returns else None) for v in values.tolist()])


RANDOM, CLOSENESS = estimator(_random), estimator(_closeness)
KERNEL = Method(estimator(_kernel).fit, estimator(_kernel).restore, {}, "needed")
