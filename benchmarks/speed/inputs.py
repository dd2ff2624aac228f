"""Synthetic logs and candidates of any size, which no setting was chosen on."""

from itertools import cycle, islice, pairwise

import numpy as np
import torch

import sopr
from sopr.policies.distributions import Box
from sopr.policies.layers import Layer
from sopr.policies.network import NetworkPolicy

PENDULUM, HUMANOID = (3, 1), (348, 17)
HORIZON = 20
_SHAPES = [((64, 64), "tanh"), ((256, 256), "relu"), ((128, 96, 32), "elu"), ((), "")]


def make_log(steps, sizes):
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (steps // HORIZON, HORIZON, sizes[1])).astype(np.float32)
    states = rng.standard_normal((*actions.shape[:2], sizes[0]), np.float32)
    push = rng.standard_normal(sizes[::-1], np.float32) / sizes[1] ** 0.5
    for t in range(1, HORIZON):
        states[:, t] = (
            0.1 * states[:, t] + 0.9 * np.sin(states[:, t - 1]) + actions[:, t - 1] @ push
        )
    states = states.reshape(steps, -1)
    cut = np.arange(steps) % HORIZON == HORIZON - 1
    return sopr.Log.from_arrays(
        states, actions.reshape(steps, -1), -abs(states[:, 0]), timeouts=cut
    )


def make_policies(count, sizes, seed=0):
    """Networks of three shapes, and plain functions."""
    generator, policies = torch.Generator().manual_seed(seed), []
    for hidden, activation in islice(cycle(_SHAPES), count):
        *body, head = (
            Layer("linear", (torch.randn(b, a, generator=generator) / a**0.5, torch.zeros(b)))
            for a, b in pairwise((sizes[0], *hidden, sizes[1]))
        )
        layers = [each for layer in body for each in (layer, Layer(activation))]
        network = NetworkPolicy(layers, [head], Box(torch.tensor(-1.0), torch.tensor(1.0), True))
        policies.append(network if hidden else network.act)
    return policies
