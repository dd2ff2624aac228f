"""Small tasks with exact values, and other people's files where they are at hand."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import norm

import sopr
from sopr.envs.mdp import MDP
from sopr.policies.distributions import Box
from sopr.policies.layers import Layer, constant
from sopr.policies.network import NetworkPolicy

ROOT = Path(__file__).parents[1]
REAL = ROOT.parent / "shared" / "real"
needs_real = pytest.mark.skipif(not REAL.is_dir(), reason="../shared/real is absent")

# A linear-quadratic task: s′ = 0.9 s + a + noise, r = −s² − a² / 2, s₀ ~ N(0, 1), a = −gain · s.
DECAY, NOISE = 0.9, 0.3


def linear_value(gain, horizon=10, gamma=1.0, std=0.0):
    """The exact return, from the recursion for the state's variance."""
    variance, total = 1.0, 0.0
    for t in range(horizon):
        total -= gamma**t * (variance + (gain**2 * variance + std**2) / 2)
        variance = (DECAY - gain) ** 2 * variance + std**2 + NOISE**2
    return total


def linear_log(episodes, horizon=10, gain=0.3, std=0.7, seed=0):
    rng = np.random.default_rng(seed)
    states = np.empty((episodes, horizon + 1))
    states[:, 0] = rng.normal(size=episodes)
    jitter = rng.normal(0, std, (episodes, horizon))
    for t in range(horizon):
        drift = (DECAY - gain) * states[:, t] + jitter[:, t]
        states[:, t + 1] = drift + rng.normal(0, NOISE, episodes)
    now = states[:, :-1].ravel()
    actions = jitter.ravel() - gain * now
    return sopr.Log.from_arrays(
        observations=now,
        actions=actions,
        rewards=-(now**2) - actions**2 / 2,
        timeouts=np.arange(len(now)) % horizon == horizon - 1,
        next_observations=states[:, 1:].ravel(),
        log_probs=norm.logpdf(jitter.ravel(), scale=std),
    )


def gain_network(gain, std=None):
    head = Layer("linear", (torch.tensor([[-float(gain)]]), torch.zeros(1)))
    spread = [] if std is None else [constant(torch.tensor(std).log(), 1)]
    return NetworkPolicy([], [head], Box(torch.tensor(-100.0), torch.tensor(100.0), False), spread)


def random_mdp(seed, states=6, actions=3):
    """An MDP whose last state is terminal, so that episodes differ in length."""
    rng = np.random.default_rng(seed)
    return MDP(
        rng.dirichlet(np.ones(states), (states, actions)),
        rng.uniform(0, 2, (states, actions, states)),
        np.append(rng.dirichlet(np.ones(states - 1)), 0),
        np.arange(states) == states - 1,
    )


def random_table(seed, concentration=12.0, states=6, actions=3):
    return np.random.default_rng(seed).dirichlet(np.full(actions, concentration), states)
