"""What `auto` keeps of the log, and how it turns a source's estimates into opinions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sopr.estimators.returns import reward_range, span
from sopr.method import Problem
from sopr.policies.bound import BoundPolicy
from sopr.selection.auto.opinions import Opinions
from sopr.selection.auto.sources import Source

_PROBES = 256


@dataclass(frozen=True, eq=False)
class Yardsticks:
    """What is kept of the log to compare policies by.

    Attributes:
        observations: (probe, size) logged states.
        deviation: (action,) what actions are divided by.
        reach: () the size of a return on this task, going by the logged rewards.
        taken: (action,) whether the log took each discrete action; empty if they are continuous.
    """

    observations: np.ndarray
    deviation: np.ndarray
    reach: np.ndarray
    taken: np.ndarray


def make_yardsticks(problem: Problem) -> Yardsticks:
    """Sample the log."""
    log, rng = problem.log, np.random.default_rng(problem.options.seed)
    rows = rng.integers(len(log), size=_PROBES)
    deviation = np.ones(1)
    if not log.discrete:
        deviation = log.actions[rng.integers(len(log), size=16 * _PROBES)].std(axis=0)
        deviation = np.where(deviation > 1e-6, deviation, 1) * np.sqrt(len(deviation))
    taken = np.bincount(log.actions) > 0 if log.discrete else np.zeros(0, bool)
    # Episodes that mostly pay 0 still show their scale in the rewards' deviation.
    steps = span(problem.options.gamma, problem.horizon)
    rate = np.sqrt(np.mean((log.returns() / log.lengths) ** 2) + log.rewards.var() / steps)
    reach = steps * min(rate, np.ptp(reward_range(log)) or rate) or 1.0
    return Yardsticks(
        log.observations[rows], deviation * np.sqrt(_PROBES), np.array([reach]), taken
    )


def opinions_of(
    source: Source, yardsticks: Yardsticks, policies: Sequence[BoundPolicy]
) -> Opinions:
    """Estimate each policy's return, and note how it acts."""
    actions = np.array([policy.deployed(yardsticks.observations) for policy in policies])
    value, support, spread, lasting, errors = map(
        np.array, zip(*source.estimates(policies), strict=True)
    )
    if len(yardsticks.taken):  # simulators may well agree on an action that none has seen
        support *= (actions @ yardsticks.taken).mean(axis=1).clip(max=1) ** 2
    scaled = (actions / yardsticks.deviation).reshape(len(policies), -1).astype(np.float32)
    return Opinions(value, support, spread, lasting, errors, scaled)
