"""The two tabular tasks. Both start in state 0 and never terminate."""

import numpy as np

from sopr.envs.mdp import MDP


def chain(slip: float = 0.2, states: int = 5) -> MDP:
    """Chain (Strens, 2000). Action 0 is left and 1 is right; with `slip` the other one is taken.

    Left returns to the first state and pays 2. Right moves on, and pays 10 for staying in the last.
    """
    identity = np.eye(states)
    left = identity[[0] * states]
    right = identity[np.minimum(np.arange(states) + 1, states - 1)]
    transitions = (1 - slip) * np.stack([left, right], 1) + slip * np.stack([right, left], 1)
    rewards = np.zeros_like(transitions)
    rewards[:, :, 0] = 2
    rewards[-1, :, -1] = 10
    return MDP(transitions, rewards, identity[0], np.zeros(states, bool))


def mixing(slip: float = 0.2, states: int = 10) -> MDP:
    """Mixing. Action 0 stays and 1 leaves for the next state, round a ring.

    With `slip` it lands in any other state than the intended one. Landing in the last pays 1.
    """
    identity = np.eye(states)
    intended = np.stack([identity, np.roll(identity, 1, axis=1)], 1)
    transitions = (1 - slip) * intended + slip / (states - 1) * (1 - intended)
    rewards = np.zeros_like(transitions)
    rewards[:, :, -1] = 1
    return MDP(transitions, rewards, identity[0], np.zeros(states, bool))


TASKS = {"chain": chain, "mixing": mixing}
