"""The direct estimators on a table. FQE, the model and DualDICE all solve one counted model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from sopr.estimators.bootstrap import from_episodes
from sopr.estimators.counts import Counts, Policies, Table, Timed, count, table_of
from sopr.method import Problem, Scores, flagged
from sopr.policies.bound import BoundPolicy

_UNSEEN_FLAG, _UNSEEN_BREAK = 0.01, 0.5


@dataclass(frozen=True, eq=False)
class Solution:
    """Some candidates in a counted model. With `by_state`, Q has one parameter a state."""

    table: Table
    counts: Counts
    wanted: Policies
    horizon: int
    gamma: float
    by_state: bool = False

    @cached_property
    def policies(self) -> Policies:
        """The candidates, within the log's support.

        Least squares with one parameter a state averages over the logged actions, whatever the
        candidate would do: the fixed point is that of the log's own policy.
        """
        return self.counts.supported(self.wanted * (not self.by_state))

    @cached_property
    def q(self) -> Timed:
        """Q for each time up to the horizon."""
        return self.counts.q_values(self.policies, self.horizon, self.gamma)

    @cached_property
    def v(self) -> np.ndarray:
        """(time, state, policy) values."""
        return np.asarray(np.einsum("sak,tsak->tsk", self.policies, self.q))

    @cached_property
    def reached(self) -> np.ndarray:
        """(time, state, policy) discounted occupancy."""
        return self.counts.occupancy(self.policies, self.horizon, self.gamma)

    @cached_property
    def pair_occupancy(self) -> np.ndarray:
        """(state, action, policy) discounted occupancy, summed over time."""
        return np.asarray(self.reached.sum(axis=0)[:, None] * self.policies)

    @property
    def unseen(self) -> np.ndarray:
        """The share of each candidate's steps that take an action never logged in their state."""
        covered = (self.wanted * (self.counts.visits > 0)[..., None]).sum(axis=1)
        reached = self.reached.sum(axis=0)
        return np.asarray((reached * (1 - covered)).sum(axis=0) / reached.sum(axis=0)).clip(0)

    def influence(self, index: int) -> np.ndarray:
        """Each episode's first-order effect on one candidate's value, times the episodes.

        A step adds Σₜ dₜ(s, a) (r + γ Vₜ₊₁(s′) − Qₜ(s, a)) / n(s, a), and a first state V₀(s).
        """
        table, log, actions = self.table, self.table.log, self.table.shape[1]
        states = np.arange(len(table.names))
        reached, v = self.reached[..., index], self.v[..., index]
        moves, inverse = np.unique(
            table.pairs // actions * len(states) + table.following, return_inverse=True
        )
        source, target = np.divmod(moves, len(states))
        onward = sum(reached[t, source] * v[t + 1, target] for t in range(self.horizon))
        expected = np.einsum("ts,tsa->sa", reached, self.q[:-1, ..., index])
        total = reached.sum(axis=0)[:, None].repeat(actions, axis=1)
        # Where the next state is not known, it is taken to be as expected.
        usual = (expected - total * self.counts.rewards).ravel()[table.pairs] * ~log.terminals
        after = np.where(log.continues, self.gamma * np.asarray(onward)[inverse], usual)
        errors = total.ravel()[table.pairs] * log.rewards + after - expected.ravel()[table.pairs]
        errors *= (self.policies[..., index] / self.counts.visits.clip(1)).ravel()[table.pairs]
        effects = v[0, table.first_states] + len(log.starts) * np.add.reduceat(errors, log.starts)
        return np.asarray(effects - effects.mean())


def backward_values(solution: Solution) -> np.ndarray:
    """The mean V₀ over the logged first states."""
    return np.asarray(solution.counts.initial @ solution.v[0])


def solve(
    problem: Problem,
    candidates: Sequence[BoundPolicy],
    values: Callable[[Solution], np.ndarray] = backward_values,
    by_state: bool = False,
) -> Scores:
    """Score the candidates by `values` of the counted model."""
    table = table_of(problem)
    counts = problem.shared("counts", lambda: count(table))
    scores = []
    for chunk in table.chunks(candidates, problem.horizon):
        wanted, gamma = table.probabilities(chunk), problem.options.gamma
        fresh = partial(Solution, table, counts, wanted, problem.horizon, gamma, by_state)
        solution = problem.shared("solution", fresh, (*chunk, by_state))
        each = zip(values(solution), solution.unseen, strict=True)
        for index, (value, unseen) in enumerate(each):
            flags = flagged(unseen_actions=unseen > _UNSEEN_FLAG, broke_down=unseen > _UNSEEN_BREAK)
            sound = problem.intervals and not by_state
            effects = solution.influence(index) if sound else np.zeros(1)
            scores.append(from_episodes(problem, value + effects, flags, {"unseen_share": unseen}))
    return Scores(scores, ["The log is tabular: solved exactly on its counts."])
