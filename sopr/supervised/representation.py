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
from sopr.supervised.layout import Layout, lay_out
from sopr.supervised.settings import SoprSettings

_MAX_ONE_HOT = 256
_STATES_A_CLUSTER = 64


@dataclass(frozen=True, eq=False)
class Pool:
    """Logged states, with the moments that standardise a pair.

    Attributes:
        observations: (state, size), as logged.
        clusters: (state,) each one's k-means cluster.
        state_scale: (2, features): the mean and the deviation of the states' features.
        action_scale: (2, size): those of the labelled policies' actions.
    """

    observations: np.ndarray
    clusters: np.ndarray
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

    @cached_property
    def _members(self) -> list[np.ndarray]:
        order = self.clusters.argsort(kind="stable")
        return np.split(order, np.flatnonzero(np.diff(self.clusters[order])) + 1)

    def draw(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """The rows of a random subset, in which each cluster has its share of the pool.

        So every subset of one size has the same shapes, and kernels are compiled only once.
        """
        total = len(self.clusters)
        ends = np.cumsum([len(rows) for rows in self._members]) * min(size, total) // total
        shares = zip(self._members, np.diff(ends, prepend=0), strict=True)
        return np.concatenate([rng.choice(rows, share, replace=False) for rows, share in shares])

    def layout(self, rows: np.ndarray, device: torch.device) -> Layout:
        """The subset `rows`, arranged by cluster."""
        return lay_out(rows, self.clusters[rows], device)

    def __getitem__(self, rows: np.ndarray) -> Pool:
        return Pool(
            self.observations[rows], self.clusters[rows], self.state_scale, self.action_scale
        )


def pairs_on(rows: Tensor, states: Tensor, actions: Tensor) -> Tensor:
    """(policy, row, pair): each of the `rows` of `states`, joined to each policy's action there."""
    return torch.cat([states[rows].expand(len(actions), -1, -1), actions[:, rows]], dim=2)


def _features(observations: np.ndarray, size: int) -> np.ndarray:
    named = size != observations.shape[1]
    return one_hot(observations, size) if named else observations.astype(np.float32)


def _scale(values: np.ndarray) -> np.ndarray:
    mean, deviation = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
    return np.array([mean, np.where(deviation > 1e-6, deviation, 1)], np.float32)


def make_pool(
    log: Log, policies: Sequence[BoundPolicy], settings: SoprSettings, rng: np.random.Generator
) -> tuple[Pool, np.ndarray]:
    """Sample and cluster the pool; return it and the policies' standardised actions on it."""
    # Imported here: scoring with a saved ranker does not need it, and it is slow to load.
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    count = min(len(log), max(settings.pool, settings.states))
    observations = log.observations[rng.choice(len(log), count, replace=False)]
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
    pool = Pool(observations, kmeans.predict(states), state_scale, action_scale)
    return pool, (actions - action_scale[0]) / action_scale[1]
