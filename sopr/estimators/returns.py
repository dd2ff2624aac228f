"""Sums of discounts, and the returns that a log allows."""

import math

from sopr.logs.log import Log
from sopr.method import Problem


def span(gamma: float, horizon: int) -> float:
    """Σ γᵗ for t < horizon: the number of steps that count."""
    return float(horizon) if gamma == 1 else (1 - gamma**horizon) / (1 - gamma)


def reward_range(log: Log) -> tuple[float, float]:
    """The least and the most that a step can pay. After a terminal, a step pays 0."""
    low, high = float(log.rewards.min()), float(log.rewards.max())
    return (min(low, 0), max(high, 0)) if log.terminals.any() else (low, high)


def out_of_range(problem: Problem, value: float) -> bool:
    """Whether no run of logged rewards adds up to `value`."""
    steps = span(problem.options.gamma, problem.horizon)
    low, high = problem.shared("reward range", lambda: reward_range(problem.log))
    inside = min(max(value, low * steps), high * steps)
    return not math.isclose(value, inside, rel_tol=1e-6, abs_tol=1e-9)
