"""Linear validation policies from random search: `python -m benchmarks.policies.search ENV...`.

The method is ARS (Mania, Guy and Recht, 2018), with standardised states and no bonus for surviving.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from sopr.policies.distributions import Box
from sopr.policies.layers import Layer
from sopr.policies.native import save_policy
from sopr.policies.network import NetworkPolicy
from sopr.zoo.simulator import Simulator

STEPS, SNAPSHOTS = 2_000_000, 8
DIRECTIONS, BEST, RATE, NOISE = 8, 4, 0.015, 0.025


def episode(env, weights, mean, deviation, seed):
    """The return less the bonus, and the states."""
    state, total, states, done = env.reset(seed=seed)[0], 0.0, [], False
    while not done:
        states.append(state)
        action = (weights @ ((state - mean) / deviation)).clip(-1, 1)
        state, reward, terminal, timeout, info = env.step(action)
        total, done = total + reward - info.get("reward_survive", 0), terminal or timeout
    return total, np.array(states)


def search(name):
    env, rng = Simulator(name)(), np.random.default_rng(41)
    weights = np.zeros((*env.action_space.shape, *env.observation_space.shape))
    mean, deviation = np.zeros(weights.shape[1]), np.ones(weights.shape[1])
    sums, steps = np.zeros((2, len(mean))), 0
    for index in range(1, SNAPSHOTS + 1):
        while steps < STEPS * (index / SNAPSHOTS) ** 1.5:
            moves, returns = rng.standard_normal((DIRECTIONS, *weights.shape)), []
            for move, seed in zip(
                moves, rng.integers(2**31, size=DIRECTIONS).tolist(), strict=True
            ):
                for tried in (weights + NOISE * move, weights - NOISE * move):
                    total, states = episode(env, tried, mean, deviation, seed)
                    returns.append(total)
                    sums += states.sum(axis=0), np.square(states).sum(axis=0)
                    steps += len(states)
            returns = np.reshape(returns, (DIRECTIONS, 2))
            best = returns.max(axis=1).argsort()[-BEST:]
            slopes = (returns[best, 0] - returns[best, 1]) / returns[best].std() / BEST
            weights = weights + RATE * np.tensordot(slopes, moves[best], 1)
            mean = sums[0] / steps
            deviation = np.sqrt(sums[1] / steps - mean**2) + 1e-6
        folded = torch.tensor(weights / deviation).float()
        head = Layer("linear", (folded, -folded @ torch.tensor(mean).float()))
        box = Box(*(torch.full((len(weights),), bound) for bound in (-1.0, 1.0)), False)
        policy = NetworkPolicy([], [head], box, origin={"algorithm": "ARS"})
        save_policy(policy, Path("checkpoints/validation", name, f"ars_{index}.safetensors"))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        search(each)
