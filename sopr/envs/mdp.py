"""A finite Markov decision process: its exact values, and logs sampled from it."""

from dataclasses import dataclass

import numpy as np

from sopr.logs.log import Log
from sopr.policies.distributions import Categorical


@dataclass(frozen=True, eq=False)
class MDP:
    """A task given by its tables.

    Attributes:
        transitions: (state, action, next state) probabilities.
        rewards: (state, action, next state).
        initial: (state,) probabilities.
        terminal: (state,) bool: arriving there ends the episode.
    """

    transitions: np.ndarray
    rewards: np.ndarray
    initial: np.ndarray
    terminal: np.ndarray

    def value(self, policy: np.ndarray, horizon: int, gamma: float = 1.0) -> float:
        """E Σ γᵗ rₜ over `horizon` steps of a (state, action) policy, by dynamic programming."""
        reward = np.einsum("sa,san,san->s", policy, self.transitions, self.rewards)
        onward = np.einsum("sa,san->sn", policy, self.transitions) * ~self.terminal
        values = np.zeros(len(self.initial))
        for _ in range(horizon):
            values = reward + gamma * onward @ values
        return float(self.initial @ values)

    def sample(self, policy: np.ndarray, episodes: int, horizon: int, seed: int = 0) -> Log:
        """A log of `policy`, with its propensities."""
        rng = np.random.default_rng(seed)
        states = np.empty((episodes, horizon + 1), np.int64)
        actions = np.empty((episodes, horizon), np.int64)
        states[:, 0] = rng.choice(len(self.initial), episodes, p=self.initial)
        for t in range(horizon):
            actions[:, t] = Categorical(policy[states[:, t]]).sample(rng)
            states[:, t + 1] = Categorical(self.transitions[states[:, t], actions[:, t]]).sample(
                rng
            )
        terminals = self.terminal[states[:, 1:]]
        kept = terminals.cumsum(axis=1) - terminals == 0
        state, action, following = states[:, :-1][kept], actions[kept], states[:, 1:][kept]
        return Log.from_arrays(
            state,
            action,
            self.rewards[state, action, following],
            terminals[kept],
            kept.nonzero()[1] == horizon - 1,
            following,
            propensities=policy[state, action],
        )
