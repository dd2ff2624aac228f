"""The distributions over actions that policy files define."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# A saturated tanh has no inverse, so actions at the bounds are moved inside by this much.
_EDGE = 1e-6


@dataclass(frozen=True)
class Categorical:
    """Discrete actions with `probabilities` of shape (batch, actions)."""

    probabilities: np.ndarray

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """One action a row."""
        cumulative = self.probabilities.cumsum(axis=1)
        draws = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
        return np.asarray((cumulative[:, :-1] <= draws).sum(axis=1))

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        """The log probability of each row's action; −∞ where it is never taken."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.probabilities[np.arange(len(actions)), actions]))


@dataclass(frozen=True)
class Box:
    """Bounds on actions, which a network's output is either squashed into or clipped to."""

    low: Tensor
    high: Tensor
    squash: bool

    def __call__(self, raw: Tensor) -> Tensor:
        """The action that an unbounded output stands for."""
        if self.squash:
            return torch.addcmul((self.high + self.low) / 2, raw.tanh(), (self.high - self.low) / 2)
        return raw.clamp(self.low, self.high)


@dataclass(frozen=True)
class Gaussian:
    """Actions `box(u)`, where u is a diagonal Gaussian of shape (batch, size)."""

    mean: Tensor
    log_std: Tensor
    box: Box

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """One action a row."""
        noise = torch.from_numpy(rng.standard_normal(self.mean.shape, np.float32))
        return self.box(self.mean + self.log_std.exp() * noise).numpy()

    def log_prob(self, actions: np.ndarray) -> np.ndarray:
        """The log density in the action's own units; at a clipped bound, the mass beyond it."""
        value = torch.tensor(actions, dtype=torch.float64)
        low, high = self.box.low, self.box.high
        log_slope = torch.zeros(())
        if self.box.squash:
            unit = ((2 * value - high - low) / (high - low)).clamp(_EDGE - 1, 1 - _EDGE)
            log_slope = ((1 - unit**2) * (high - low) / 2).log()
            value = unit.atanh()
        z = (value - self.mean) / self.log_std.exp()
        log_prob = -(z**2) / 2 - self.log_std - np.log(2 * np.pi) / 2 - log_slope
        if not self.box.squash:
            log_prob[value == low] = torch.special.log_ndtr(z[value == low])
            log_prob[value == high] = torch.special.log_ndtr(-z[value == high])
        return np.asarray(log_prob.sum(dim=1))
