"""A policy as SOPR-T sees it: its actions on a pool of clustered logged states."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sopr.logs.log import Log
from sopr.policies.bound import BoundPolicy, one_hot
from sopr.supervised.settings import SoprSettings

_MAX_ONE_HOT = 256
_STATES_A_CLUSTER = 64


@dataclass(frozen=True, eq=False)
class Pool:
    """Logged states, with the moments that standardise a pair.

    Attributes:
        observations: (state, size), as logged.
        state_scale: (2, features): the mean and the deviation of the states' features.
        action_scale: (2, size): those of the labelled policies' actions.
    """

    observations: np.ndarray
    state_scale: np.ndarray
    action_scale: np.ndarray

    @cached_property
    def states(self) -> np.ndarray:
        """The states' standardised features."""
        mean, deviation = self.state_scale
        return np.asarray((_features(self.observations, len(mean)) - mean) / deviation)

    def actions(self, policy: BoundPolicy) -> np.ndarray:
        """The policy's standardised action in each state."""
        mean, deviation = self.action_scale
        return np.asarray((policy.deployed(self.observations) - mean) / deviation, np.float32)

    def __getitem__(self, rows: np.ndarray) -> Pool:
        return Pool(self.observations[rows], self.state_scale, self.action_scale)


@dataclass(frozen=True, eq=False)
class Clusters:
    """The pool's rows in each k-means cluster, and how many of them a subset takes."""

    members: Sequence[np.ndarray]
    share: int

    def draw(self, subsets: int, rng: np.random.Generator) -> np.ndarray:
        """(subset, cluster, state) rows. Clusters of one size make one dense batch."""

        def part(rows: np.ndarray) -> np.ndarray:
            return np.resize(
                rng.choice(rows, min(self.share, len(rows)), replace=False), self.share
            )

        return np.array([[part(rows) for rows in self.members] for _ in range(subsets)])


def pairs_on(rows: np.ndarray, states: Tensor, actions: Tensor) -> Tensor:
    """(policy, *rows.shape, pair): the states in `rows`, joined to each policy's action there."""
    index = torch.tensor(rows, device=states.device)
    return torch.cat([states[index].expand(len(actions), *rows.shape, -1), actions[:, index]], -1)


def _features(observations: np.ndarray, size: int) -> np.ndarray:
    named = size != observations.shape[1]
    return one_hot(observations, size) if named else observations.astype(np.float32)


def _scale(values: np.ndarray) -> np.ndarray:
    mean, deviation = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
    return np.array([mean, np.where(deviation > 1e-6, deviation, 1)], np.float32)


def make_pool(
    log: Log, policies: Sequence[BoundPolicy], settings: SoprSettings, rng: np.random.Generator
) -> tuple[Pool, Clusters, np.ndarray]:
    """Sample a pool; return it, its clusters and the policies' standardised actions on it."""
    # Imported here: scoring with a saved ranker does not need it, and it is slow to load.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    count = min(len(log), max(settings.pool, settings.states))
    observations = np.ascontiguousarray(
        log.observations[rng.choice(len(log), count, replace=False)]
    )
    size = observations.shape[1]
    if log.integer_states and observations.max() < _MAX_ONE_HOT:
        size = int(observations.max()) + 1
    actions = np.stack([policy.deployed(observations) for policy in policies]).astype(np.float32)
    state_scale = _scale(_features(observations, size))
    action_scale = _scale(actions.reshape(-1, actions.shape[2]))
    states = (_features(observations, size) - state_scale[0]) / state_scale[1]
    kmeans = KMeans(min(settings.clusters, count), random_state=int(rng.integers(2**31)))
    # Fewer distinct states than clusters only means fewer clusters.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans.fit(states[: max(4096, _STATES_A_CLUSTER * settings.clusters)])
    nearest = kmeans.predict(states)
    members = [np.flatnonzero(nearest == cluster) for cluster in np.unique(nearest)]
    clusters = Clusters(members, max(1, min(settings.states, count) // settings.clusters))
    pool = Pool(observations, state_scale, action_scale)
    return pool, clusters, (actions - action_scale[0]) / action_scale[1]
