"""The cloned behaviour policy: propensities where none were logged, and the log's support."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from sopr.estimators.networks import Networks, Transitions, descend, seeded, transitions_of
from sopr.logs.log import Log
from sopr.method import Problem
from sopr.policies.bound import BoundPolicy
from sopr.policies.distributions import Box, Categorical, Gaussian
from sopr.policies.protocol import Distribution

UNSEEN_SHARE = 0.25
"""A candidate is flagged if more than this share of its actions are unlike the log's."""
_LOG_STD = (-4.0, 1.0)
_PROBES = 4096


@dataclass(frozen=True)
class BehaviourSettings:
    """The `[behaviour]` table: a softmax or a diagonal Gaussian, by maximum likelihood."""

    steps: PositiveInt = 2000
    """Gradient steps, at most; a small log gets fewer, to keep the clone from memorising it."""
    hidden: tuple[PositiveInt, ...] = (128, 128)
    """The hidden layers."""
    batch: PositiveInt = 256
    """Steps in a batch."""


def action_box(log: Log) -> Box:
    """The range of a log's continuous actions."""
    return Box(torch.tensor(log.actions.min(axis=0)), torch.tensor(log.actions.max(axis=0)), False)


@dataclass(frozen=True, eq=False)
class Behaviour:
    """A network fitted to the logged actions."""

    network: Networks
    data: Transitions

    @cached_property
    def _box(self) -> Box:
        return action_box(self.data.log)

    @torch.no_grad()
    def distribution(self, observations: np.ndarray) -> Distribution:
        """The logged actions' distribution at `observations`."""
        [output] = self.network(self.data.state_scale(observations)[None])
        if self.data.log.discrete:
            return Categorical(output.double().softmax(dim=1).numpy(force=True))
        mean, log_std = output.chunk(2, dim=1)
        scale = self.data.action_scale
        log_std = log_std.clamp(*_LOG_STD) + scale.deviation.log()
        return Gaussian(scale.undo(mean).cpu(), log_std.cpu(), self._box)

    def log_prob(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log propensity of `actions`."""
        return self.distribution(observations).log_prob(actions)

    def unseen(self, candidate: BoundPolicy) -> float:
        """The share of logged states where the candidate's action is one that the log hardly took.

        That is one with under 1% probability or, if continuous, further from the usual action than
        99% of the logged ones.
        """
        log = self.data.log
        rows = self.data.rows[:: -(-len(self.data.rows) // _PROBES)]
        distribution = self.distribution(log.observations[rows])
        actions = candidate.deployed(log.observations[rows])
        if isinstance(distribution, Categorical):
            usual = distribution.probabilities > min(0.01, 0.1 / log.spaces.action_size)
            return float(1 - (actions * usual).sum(axis=1).mean())
        assert isinstance(distribution, Gaussian)
        mean, std = distribution.mean.numpy(), distribution.log_std.exp().numpy()
        logged, own = ((((a - mean) / std) ** 2).sum(axis=1) for a in (log.actions[rows], actions))
        return float((own > np.quantile(logged, 0.99)).mean())


def behaviour_of(problem: Problem) -> Behaviour:
    """The problem's clone, trained once."""
    return problem.shared("behaviour", lambda: _clone(problem))


def _clone(problem: Problem) -> Behaviour:
    settings = problem.settings(BehaviourSettings, "behaviour")
    data, generator = transitions_of(problem), seeded(problem)
    outputs = data.actions.shape[1] * (1 if data.log.discrete else 2)
    network = Networks(1, (data.states.shape[1], *settings.hidden, outputs), generator, alike=True)
    steps = min(settings.steps, 200 + 20 * len(data.rows) // settings.batch)

    def loss() -> Tensor:
        rows = data.batch(settings.batch, generator)
        [output], actions = network(data.states[rows][None]), data.actions[rows]
        if data.log.discrete:
            return functional.cross_entropy(output, actions)
        mean, log_std = output.chunk(2, dim=1)
        log_std = log_std.clamp(*_LOG_STD)
        return torch.mean(((actions - mean) / log_std.exp()).square() / 2 + log_std)

    list(descend(network, loss, generator, 2e-3, steps, "Cloning the behaviour policy"))
    return Behaviour(network, data)
