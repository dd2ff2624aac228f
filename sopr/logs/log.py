"""`Log`: checked arrays, one row a step, with each episode's rows together and in order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sopr.errors import InputError
from sopr.logs import checks

LOG_PROBS = "infos/action_log_probs"
REQUIRED = ("observations", "actions", "rewards")
KEYS = (*REQUIRED, "terminals", "timeouts", "next_observations", LOG_PROBS)
"""D4RL's names for the arrays that a log is made of."""


@dataclass(frozen=True)
class Spaces:
    """What a policy must take and give. `action_size` counts the actions if they are discrete."""

    observation_size: int
    action_size: int
    discrete: bool
    source: str


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Logged episodes. Make one with `sopr.read_log` or `Log.from_arrays`.

    Attributes:
        observations: (steps, size) float32, or (steps, 1) int64 for integer states.
        actions: (steps, size) float32, or (steps,) int64 for discrete actions.
        rewards: (steps,) float32.
        terminals: (steps,) bool: the task ended with this step.
        timeouts: (steps,) bool: the episode was cut after this step, and the task would go on.
        next_observations: like `observations`, where they were logged.
        log_probs: (steps,) float64, the log propensity of each action, where it was logged.
        notes: what reading the log had to infer.
    """

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray
    timeouts: np.ndarray
    next_observations: np.ndarray | None = None
    log_probs: np.ndarray | None = None
    source: str = "the log"
    notes: tuple[str, ...] = ()

    @classmethod
    def from_arrays(
        cls,
        observations: ArrayLike | Mapping[str, Any] | None = None,
        actions: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        terminals: ArrayLike | None = None,
        timeouts: ArrayLike | None = None,
        next_observations: ArrayLike | None = None,
        *,
        log_probs: ArrayLike | None = None,
        propensities: ArrayLike | None = None,
        discrete: bool | None = None,
        source: str = "the log",
        **others: Any,
    ) -> Self:
        """Check arrays with D4RL's keys, given one by one or as one dictionary.

        One column of whole actions from 0 up is discrete, unless `discrete` says otherwise.
        """
        if isinstance(observations, Mapping):
            known = {k: v for k, v in observations.items() if k in (*KEYS, *checks.OTHER_KEYS)}
            return cls.from_arrays(**known, discrete=discrete, source=source)
        checks.other_keys(others, KEYS, source)
        if log_probs is None:
            nested = others.get("infos", {})
            nested = nested.get("action_log_probs") if isinstance(nested, Mapping) else None
            log_probs = others.get(LOG_PROBS, others.get("action_log_probs", nested))

        states, following = checks.observations(observations, next_observations, source)
        steps = len(states)
        taken = checks.actions(actions, steps, discrete, source)
        if terminals is None and timeouts is None and following is None:
            raise InputError(f"{source}: expected terminals or timeouts, found neither.")
        ended = checks.flags(terminals, "terminals", steps, source)
        cut = checks.flags(timeouts, "timeouts", steps, source)
        notes = []
        if timeouts is None and following is not None:
            cut[:-1] = (following[:-1] != states[1:]).any(axis=1)
            notes.append("No timeouts are stored: an episode also ends where observations jump.")
        cut = cut > ended  # a terminal wins over a timeout
        cut[-1] = not ended[-1]
        return cls(
            states,
            taken,
            checks.column(rewards, "rewards", steps, np.float32, source),
            ended,
            cut,
            following,
            checks.log_probs(log_probs, propensities, taken, source),
            source,
            tuple(notes),
        )

    def arrays(self) -> dict[str, np.ndarray]:
        """The arrays under D4RL's keys."""
        found = {key: getattr(self, "log_probs" if key == LOG_PROBS else key) for key in KEYS}
        return {key: array for key, array in found.items() if array is not None}

    def noting(self, *notes: str) -> Self:
        """This log with more notes."""
        return replace(self, notes=(*self.notes, *notes))

    def __len__(self) -> int:
        return len(self.rewards)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Log):
            return NotImplemented
        ours, theirs = self.arrays(), other.arrays()
        return ours.keys() == theirs.keys() and all(
            np.array_equal(ours[k], theirs[k]) for k in ours
        )

    def __repr__(self) -> str:
        return f"Log({self.source!r}, steps={len(self)}, episodes={len(self.starts)})"

    @property
    def discrete(self) -> bool:
        """Whether actions are whole numbers that name a choice."""
        return self.actions.ndim == 1

    @property
    def integer_states(self) -> bool:
        """Whether each observation is one whole number that names a state."""
        return self.observations.dtype.kind == "i"

    @cached_property
    def spaces(self) -> Spaces:
        """What a policy for this log must take and give."""
        size = int(self.actions.max()) + 1 if self.discrete else self.actions.shape[1]
        return Spaces(self.observations.shape[1], size, self.discrete, self.source)

    @cached_property
    def ends(self) -> np.ndarray:
        """Each episode's last row."""
        return np.flatnonzero(self.terminals | self.timeouts)

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each episode's number of steps."""
        return np.diff(self.ends, prepend=-1)

    @cached_property
    def starts(self) -> np.ndarray:
        """Each episode's first row."""
        return np.asarray(self.ends - self.lengths + 1)

    @cached_property
    def times(self) -> np.ndarray:
        """Each row's step within its episode, from 0."""
        return np.asarray(np.arange(len(self)) - self.starts.repeat(self.lengths))

    @cached_property
    def continues(self) -> np.ndarray:
        """Which rows lead to a known state from which the task goes on."""
        return ~self.terminals & (~self.timeouts | (self.next_observations is not None))

    def following(self, rows: np.ndarray) -> np.ndarray:
        """The observation after each of `rows`. It has a meaning only where the row `continues`."""
        if self.next_observations is not None:
            return np.asarray(self.next_observations[rows])
        return np.asarray(self.observations[rows + self.continues[rows]])

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        """Each episode's Σ γᵗ rₜ."""
        rewards = self.rewards if gamma == 1 else self.rewards * gamma**self.times
        return np.add.reduceat(rewards, self.starts, dtype=np.float64)

    def truncated(self, horizon: int) -> Log:
        """This log with every episode cut after `horizon` steps."""
        if horizon >= self.lengths.max():
            return self
        rows = np.flatnonzero(self.times < horizon)
        arrays = {key: array[rows] for key, array in self.arrays().items()}
        arrays["timeouts"] |= self.times[rows] == horizon - 1
        return Log.from_arrays(arrays, discrete=self.discrete, source=self.source)

    def facts(self, gamma: float = 1.0) -> dict[str, Any]:
        """What `sopr inspect` shows."""
        returns = self.returns(gamma)
        return {
            "kind": "log",
            "steps": len(self),
            "episodes": len(returns),
            "observation_size": self.spaces.observation_size,
            "integer_states": self.integer_states,
            "action_size": self.spaces.action_size,
            "discrete": self.discrete,
            "mean_return": float(returns.mean()),
            "min_return": float(returns.min()),
            "max_return": float(returns.max()),
            "shortest_episode": int(self.lengths.min()),
            "longest_episode": int(self.lengths.max()),
            "terminals": int(self.terminals.sum()),
            "timeouts": int(self.timeouts.sum()),
            "next_observations": self.next_observations is not None,
            "propensities": self.log_probs is not None,
            "notes": list(self.notes),
        }
