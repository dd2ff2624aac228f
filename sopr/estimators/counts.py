"""The counted model of a tabular log, and dynamic programming on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from sopr.errors import InputError
from sopr.logs.log import Log
from sopr.method import Problem
from sopr.policies.bound import BoundPolicy

type Policies = Float[np.ndarray, "state action policy"]
type Timed = Float[np.ndarray, "time state action policy"]

MAX_CELLS = 2**27
_CELLS_AT_ONCE = 2**22


def logged_policy(visits: np.ndarray) -> np.ndarray:
    """Each action's share of its state's visits; all 0 in a state that was never visited."""
    shares: np.ndarray = visits / visits.sum(axis=1, keepdims=True).clip(1)
    return shares


def is_tabular(log: Log) -> bool:
    """Whether states and actions are both whole numbers that a table can be indexed by."""
    return log.integer_states and log.discrete


@dataclass(frozen=True, eq=False)
class Table:
    """A tabular log, with the states that occur in it numbered from 0.

    Attributes:
        names: (state, 1) each state as it was logged.
        pairs: (step,) state × actions + action.
        following: (step,) the next state, where the step continues.
    """

    log: Log
    names: np.ndarray
    pairs: np.ndarray
    following: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """The number of states and of actions."""
        return len(self.names), self.log.spaces.action_size

    @cached_property
    def first_states(self) -> np.ndarray:
        """Each episode's first state."""
        return np.asarray(self.pairs[self.log.starts] // self.shape[1])

    @cached_property
    def visits(self) -> np.ndarray:
        """(state, action) counts."""
        return np.bincount(self.pairs, minlength=np.prod(self.shape)).reshape(self.shape)

    def probabilities(self, candidates: Sequence[BoundPolicy]) -> Policies:
        """Each candidate's probabilities as deployed."""
        return np.stack([each.deployed(self.names) for each in candidates], 2, dtype=np.float64)

    def chunks(
        self, candidates: Sequence[BoundPolicy], horizon: int
    ) -> Iterator[Sequence[BoundPolicy]]:
        """As many candidates at a time as keeps tables indexed by time small."""
        if (cells := horizon * self.visits.size) > MAX_CELLS:
            raise InputError(
                f"{self.log.source}: expected horizon × states × actions of at most {MAX_CELLS:,}, "
                f"found {cells:,}. Give a shorter --horizon."
            )
        size = max(1, _CELLS_AT_ONCE // cells)
        return (candidates[start : start + size] for start in range(0, len(candidates), size))


def table_of(problem: Problem) -> Table:
    """The problem's log, numbered once."""

    def number() -> Table:
        log = problem.log
        states, stored = log.observations[:, 0], log.next_observations
        following = np.roll(states, -1) if stored is None else stored[:, 0]
        # No policy is ever asked about the state after a terminal.
        following = np.where(log.continues, following, states)
        seen = np.zeros(max(states.max(), following.max()) + 1, bool)
        seen[states] = seen[following] = True
        numbers = seen.cumsum() - 1
        if (cells := int(seen.sum()) * log.spaces.action_size) > MAX_CELLS:
            raise InputError(
                f"{log.source}: expected at most {MAX_CELLS:,} (state, action) pairs, "
                f"found {cells:,}."
            )
        pairs = numbers[states] * log.spaces.action_size + log.actions
        return Table(log, np.flatnonzero(seen)[:, None], pairs, numbers[following])

    return problem.shared("table", number)


@dataclass(frozen=True, eq=False)
class Counts:
    """Mean rewards and transition frequencies, pooled over time.

    Attributes:
        visits: (state, action).
        rewards: (state, action).
        transitions: (state × action, next state); a row's missing mass is termination.
        initial: (state,).
    """

    visits: np.ndarray
    rewards: np.ndarray
    transitions: csr_array
    initial: np.ndarray

    def supported(self, policies: Policies) -> Policies:
        """The policies, acting as the log did wherever they take an action that it never took."""
        kept = policies * (self.visits > 0)[..., None]
        logged = logged_policy(self.visits)
        return np.asarray(kept + (1 - kept.sum(axis=1, keepdims=True)) * logged[..., None])

    def q_values(self, policies: Policies, horizon: int, gamma: float) -> Timed:
        """Qₜ(s, a) = r(s, a) + γ Σ P(s′|s, a) Σ π(a′|s′) Qₜ₊₁(s′, a′), and 0 at the horizon."""
        q = np.zeros((horizon + 1, *policies.shape))
        for t in reversed(range(horizon)):
            onward = self.transitions @ np.einsum("sak,sak->sk", policies, q[t + 1])
            q[t] = self.rewards[..., None] + gamma * onward.reshape(policies.shape)
        return q

    def occupancy(
        self, policies: Policies, horizon: int, gamma: float
    ) -> Float[np.ndarray, "time state policy"]:
        """dₜ(s) = γᵗ Pr(sₜ = s)."""
        reached = np.empty((horizon, len(policies), policies.shape[2]))
        reached[0] = self.initial[:, None]
        backward = self.transitions.T * gamma
        for t in range(1, horizon):
            reached[t] = backward @ (reached[t - 1, :, None] * policies).reshape(
                self.visits.size, -1
            )
        return reached


def count(table: Table, rows: np.ndarray | slice = slice(None)) -> Counts:
    """Count the steps in `rows`."""
    log, (states, actions) = table.log, table.shape
    pairs, continues = table.pairs[rows], log.continues[rows]

    def total(weights: np.ndarray | None) -> np.ndarray:
        return np.bincount(pairs, weights, states * actions)

    visits = total(None)
    # A cut episode's last step shows that it did not terminate, though not always where it led.
    share = (1 - total(log.terminals[rows]) / visits.clip(1)) / total(continues).clip(1)
    moves = pairs[continues], table.following[rows][continues]
    return Counts(
        visits.reshape(table.shape),
        (total(log.rewards[rows]) / visits.clip(1)).reshape(table.shape),
        csr_array((share[moves[0]], moves), shape=(states * actions, states)),
        np.bincount(table.first_states, minlength=states) / len(table.first_states),
    )
