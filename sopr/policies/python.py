"""Policies that live in Python: callables, `nn.Module`s and Stable-Baselines3 models."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch

from sopr.errors import InputError, reading
from sopr.policies.distributions import Box, Categorical, Gaussian
from sopr.policies.protocol import Distribution, Policy, Signature
from sopr.policies.tabular import TabularPolicy


@dataclass(frozen=True)
class FunctionPolicy:
    """A function from a batch of observations to actions. Integer states come as (batch,)."""

    function: Callable[[Any], Any]
    signature = Signature()

    @property
    def facts(self) -> Mapping[str, Any]:
        """Nothing is known of it but that it runs."""
        return {"format": "python", "stochastic": False}

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Call it on a copy, so that it cannot change the log."""
        if isinstance(self.function, torch.nn.Module):
            return _run_module(self.function, observations)
        named = observations.dtype.kind == "i" and observations.shape[1] == 1
        return _array(self.function((observations[:, 0] if named else observations).copy()))

    def distribution(self, observations: np.ndarray) -> None:
        """A function defines no randomness."""


def _array(output: Any) -> np.ndarray:
    if isinstance(output, tuple):  # as in Stable-Baselines3's (actions, state)
        output = output[0]
    return output.numpy(force=True) if isinstance(output, torch.Tensor) else np.asarray(output)


def _run_module(module: torch.nn.Module, observations: np.ndarray) -> np.ndarray:
    modes = [(part, part.training) for part in module.modules()]
    like = next(module.parameters(), torch.zeros(()))
    try:
        with torch.no_grad():
            return _array(module.eval()(torch.tensor(observations).to(like)))
    finally:
        for part, training in modes:
            part.training = training


@dataclass(frozen=True)
class ModelPolicy:
    """A live Stable-Baselines3 policy, behind its `VecNormalize` wrapper if it has one."""

    policy: Any
    normaliser: Any

    @property
    def signature(self) -> Signature:
        """The sizes of its spaces."""
        space = self.policy.action_space
        size = int(space.n if hasattr(space, "n") else np.prod(space.shape))
        return Signature(
            int(np.prod(self.policy.observation_space.shape)), size, hasattr(space, "n")
        )

    @property
    def facts(self) -> Mapping[str, Any]:
        """Whether observations are normalised."""
        return {"format": "stable-baselines3", "normalisation": self.normaliser and "VecNormalize"}

    def _inputs(self, observations: np.ndarray) -> np.ndarray:
        shaped = observations.reshape(-1, *self.policy.observation_space.shape)
        return np.asarray(self.normaliser.normalize_obs(shaped)) if self.normaliser else shaped

    def act(self, observations: np.ndarray) -> np.ndarray:
        """Its own deterministic prediction."""
        return _array(self.policy.predict(self._inputs(observations), deterministic=True))

    @torch.no_grad()
    def distribution(self, observations: np.ndarray) -> Distribution | None:
        """The distribution of an actor-critic policy, or of a SAC-like actor."""
        self.policy.set_training_mode(False)
        inputs, _ = self.policy.obs_to_tensor(self._inputs(observations))
        actor = getattr(self.policy, "actor", None)
        if hasattr(self.policy, "get_distribution"):
            inner = self.policy.get_distribution(inputs).distribution
        elif actor is not None and hasattr(actor, "get_action_dist_params"):
            mean, log_std, extra = actor.get_action_dist_params(inputs)
            inner = actor.action_dist.proba_distribution(mean, log_std, **extra).distribution
        else:
            return None
        if self.signature.discrete:
            return Categorical(inner.probs.double().numpy(force=True))
        space = self.policy.action_space
        box = Box(torch.tensor(space.low), torch.tensor(space.high), self.policy.squash_output)
        return Gaussian(inner.mean.cpu(), inner.stddev.log().cpu(), box)


def from_object(thing: Any, name: str) -> Policy:
    """Wrap whatever a user holds in memory."""
    if isinstance(thing, Policy):
        return thing
    if isinstance(thing, np.ndarray):
        return TabularPolicy(thing, name)
    if hasattr(thing, "get_vec_normalize_env"):
        return _from_model(thing, name)
    if hasattr(thing, "obs_to_tensor"):
        return ModelPolicy(thing, None)
    if callable(function := getattr(thing, "predict", thing)) and not isinstance(thing, type):
        return FunctionPolicy(function)
    raise InputError(
        f"{name}: expected a path, a function, a module or a model, found {type(thing).__name__}."
    )


def _from_model(model: Any, name: str) -> ModelPolicy:
    kinds = [type(space).__name__ for space in (model.observation_space, model.action_space)]
    if hasattr(model.policy, "lstm_actor") or not set(kinds) <= {"Box", "Discrete"}:
        raise InputError(
            f"{name}: expected a feed-forward model on Box or Discrete spaces, found "
            f"{type(model.policy).__name__} on {' and '.join(kinds)}. Wrap it in a function."
        )
    normaliser = model.get_vec_normalize_env()
    off_policy = hasattr(model, "replay_buffer")
    if normaliser is None and not off_policy and model._last_original_obs is not None:
        raise InputError(
            f"{name}: expected the VecNormalize wrapper that it was trained behind, found none. "
            "Load it with env=VecNormalize.load(...), or pass the zip's path."
        )
    return ModelPolicy(model.policy, normaliser)


def import_policy(name: str) -> Policy:
    """The object at `package.module:name`, looked for in the working folder too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with reading(name, "a file, or an importable package.module:name"):
        return from_object(resolve_name(name), name)
