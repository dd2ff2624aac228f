"""What a policy is."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np


class Distribution(Protocol):
    """A policy's random actions at a batch of observations."""

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """One action for each observation."""

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        """The log probability, or log density, of one action for each observation."""


@dataclass(frozen=True)
class Signature:
    """What a policy says it takes and gives; None where it does not say."""

    observation_size: int | None = None
    action_size: int | None = None
    discrete: bool | None = None


@runtime_checkable
class Policy(Protocol):
    """A map from a batch of observations to actions."""

    @property
    def signature(self) -> Signature:
        """Its sizes, as far as they are known without running it."""

    @property
    def facts(self) -> Mapping[str, Any]:
        """What `sopr inspect` shows beside the sizes."""

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Deterministic actions: (batch, size) if continuous, (batch,) if discrete."""

    def distribution(self, observations: np.ndarray) -> Distribution | None:
        """Its own randomness, if it defines any."""
