"""The door for policies: each is checked against a task's spaces, and so is all that it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from sopr.errors import InputError
from sopr.logs.log import Spaces
from sopr.policies.distributions import Categorical
from sopr.policies.load import load_policy, name_policies
from sopr.policies.protocol import Distribution, Policy
from sopr.policies.tabular import TabularPolicy

# Small enough that a hidden layer's activations stay in cache.
_CHUNK = 4096


def in_chunks(function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
    """`function` over the rows of `arrays`, a few thousand at a time."""
    first = function(*(array[:_CHUNK] for array in arrays))
    # Small results that are kept between large buffers would stop the allocator from reusing those.
    whole = np.empty((len(arrays[0]), *first.shape[1:]), first.dtype)
    whole[:_CHUNK] = first
    for start in range(_CHUNK, len(whole), _CHUNK):
        rows = slice(start, start + _CHUNK)
        part = function(*(array[rows] for array in arrays))
        whole = whole.astype(np.result_type(whole, part), copy=False)
        whole[rows] = part
    return whole


def checked_act(policy: Policy, name: str, observations: np.ndarray) -> np.ndarray:
    """The policy's actions, if it gives one finite row for each observation."""
    try:
        actions = policy.act(observations)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name}: expected actions for observations of shape {observations.shape}, "
            f"but it raised {type(error).__name__}: {str(error)[:200]}"
        ) from error
    if actions.dtype.kind not in "biuf" or actions.shape[:1] != observations.shape[:1]:
        raise InputError(
            f"{name}: expected one action for each of {len(observations)} observations, "
            f"found {actions.dtype} of shape {actions.shape}."
        )
    if not np.isfinite(actions).all():
        raise InputError(f"{name}: expected finite actions, found NaN or infinity.")
    return actions


def check_observation_size(policy: Policy, name: str, size: int, source: object) -> None:
    """Refuse a policy that takes another number of values than `source` has."""
    if (takes := policy.signature.observation_size) not in (None, size):
        raise InputError(
            f"{name} takes {takes} observation values, but {source} has {size}.\n"
            "If it was trained behind a wrapper that adds features, "
            "pass a function that applies it."
        )


@dataclass(frozen=True, eq=False)
class BoundPolicy:
    """A named policy that fits `spaces`."""

    name: str
    policy: Policy
    spaces: Spaces

    def __post_init__(self) -> None:
        own, spaces = self.policy.signature, self.spaces
        check_observation_size(self.policy, self.name, spaces.observation_size, spaces.source)
        if own.discrete not in (None, spaces.discrete):
            gives, has = ("discrete", "continuous") if own.discrete else ("continuous", "discrete")
            raise InputError(
                f"{self.name} gives {gives} actions, but {spaces.source} has {has} ones."
            )
        if own.action_size is not None and own.discrete is not None:
            self._check_width(own.action_size)

    def _check_width(self, width: int) -> None:
        size, source = self.spaces.action_size, self.spaces.source
        # A policy may know discrete actions that the log never took.
        if width < size or (width > size and not self.spaces.discrete):
            unit = "discrete actions" if self.spaces.discrete else "action values"
            raise InputError(f"{self.name} gives {width} {unit}, but {source} has {size}.")

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Deterministic actions: (batch, size) float32, or (batch,) int64 if discrete."""
        return in_chunks(self._act, observations)

    def _act(self, observations: np.ndarray) -> np.ndarray:
        actions = checked_act(self.policy, self.name, observations).reshape(len(observations), -1)
        if not self.spaces.discrete:
            self._check_width(actions.shape[1])
            return actions.astype(np.float32, copy=False)
        if actions.shape[1] > 1:  # a score for each action
            self._check_width(actions.shape[1])
            return np.asarray(actions.argmax(axis=1))
        if (wrong := (actions < 0) | (actions % 1 != 0)).any():
            raise InputError(
                f"{self.name} gives the action {actions[wrong][0]:g}, but {self.spaces.source} has "
                "discrete ones. If they are amounts, set log.discrete to false."
            )
        return actions[:, 0].astype(np.int64)

    def deployed(self, observations: np.ndarray) -> np.ndarray:
        """How it acts when deployed, as a vector a row: the action, or each one's probability.

        A table is deployed by sampling, and every other policy by its deterministic action. Mass
        on discrete actions beyond the task's is left out, so a row may sum to less than 1.
        """
        size = self.spaces.action_size
        if isinstance(self.policy, TabularPolicy):
            return self.policy.distribution(observations).probabilities[:, :size]
        actions = self.act(observations)
        return one_hot(actions, size) if self.spaces.discrete else actions

    def draw(self, observations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Its actions when deployed."""
        if isinstance(self.policy, TabularPolicy):
            return self.policy.distribution(observations).sample(rng)
        return self.act(observations)

    def distribution(self, observations: np.ndarray) -> Distribution | None:
        """Its own randomness; without any, discrete actions still have exact probabilities."""
        own = self.policy.distribution(observations)
        if own is None and self.spaces.discrete:
            actions = self.act(observations)
            return Categorical(one_hot(actions, max(self.spaces.action_size, actions.max() + 1)))
        return own

    def log_prob(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The log probability of `actions`, for a policy that has a distribution."""
        distribution = self.distribution(observations)
        assert distribution is not None
        return distribution.log_prob(actions)


def one_hot(choices: np.ndarray, size: int) -> np.ndarray:
    """Rows of zeros with a one at each choice; a choice from `size` up leaves its row all zero."""
    return np.asarray(choices.reshape(-1, 1) == np.arange(size), np.float32)


def bind(sources: Any, spaces: Spaces) -> list[BoundPolicy]:
    """Open every policy and check it against `spaces`. One that fails stops them all."""
    return [
        BoundPolicy(name, load_policy(source, name), spaces)
        for name, source in name_policies(sources).items()
    ]
