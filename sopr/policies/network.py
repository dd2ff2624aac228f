"""`NetworkPolicy`: the one form that every rebuilt actor takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from sopr.policies.distributions import Box, Categorical, Gaussian
from sopr.policies.layers import Layer, forward
from sopr.policies.protocol import Distribution, Signature


@dataclass(frozen=True, eq=False, repr=False)
class NetworkPolicy:
    """A feed-forward actor.

    Attributes:
        body: from observations to features, normalisation included.
        head: from features to the unbounded mean action, or to one score for each action.
        box: the bounds on continuous actions; None if actions are discrete.
        spread: from features to the log standard deviation; empty if there is none.
        softmax: whether the scores of discrete actions are logits, and not just values.
        origin: the format, algorithm and normalisation, for `sopr inspect`.
    """

    body: Sequence[Layer]
    head: Sequence[Layer]
    box: Box | None
    spread: Sequence[Layer] = ()
    softmax: bool = False
    origin: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # Layers that do not fit together should fail while their file is being read.
        probe = np.zeros((1, self.signature.observation_size or 0), np.float32)
        self.act(probe)
        if distribution := self.distribution(probe):
            distribution.sample(np.random.default_rng(0))

    @cached_property
    def _widths(self) -> list[int]:
        shapes = [x.tensors[0].shape for x in (*self.body, *self.head) if x.operation == "linear"]
        return [shapes[0][1], *(shape[0] for shape in shapes)]

    @property
    def signature(self) -> Signature:
        """Its sizes."""
        named_states = any(layer.operation == "one_hot" for layer in self.body)
        return Signature(1 if named_states else self._widths[0], self._widths[-1], self.box is None)

    @property
    def facts(self) -> Mapping[str, Any]:
        """Its origin and architecture."""
        return {
            "normalisation": None,
            **self.origin,
            "hidden_sizes": self._widths[1:-1],
            "stochastic": bool(self.spread) or self.softmax,
        }

    def _features(self, observations: np.ndarray) -> torch.Tensor:
        # VecNormalize works in float64, so a first step that standardises keeps the precision.
        precise = bool(self.body) and self.body[0].operation == "standardise"
        array = np.require(observations, None if precise else np.float32, ["C", "W"])
        return forward(self.body, torch.from_numpy(array))

    def act(self, observations: np.ndarray) -> np.ndarray:
        """The mode of the actions."""
        output = forward(self.head, self._features(observations))
        if self.box is not None:
            return self.box(output).numpy()
        # The argmax of NaN would be a valid action, and hide the fault.
        return (output.argmax(dim=1) if output.isfinite().all() else output).numpy()

    def distribution(self, observations: np.ndarray) -> Distribution | None:
        """The Gaussian or the softmax that it was trained with."""
        if not (self.spread or self.softmax):
            return None
        features = self._features(observations)
        output = forward(self.head, features)
        if self.box is None:
            return Categorical(output.double().softmax(dim=1).numpy())
        return Gaussian(output, forward(self.spread, features), self.box)
