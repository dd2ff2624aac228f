"""An ensemble of learned simulators: its form, and how it is stored."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from sopr.estimators.networks import Networks, Scale

type Inputs = Float[Tensor, "member batch input"]

LOG_STD = (-6.0, 2.0)


class Residual(Networks):
    """SiLU networks with a shortcut around each hidden layer that keeps its width."""

    def forward(self, x: Inputs, which: slice | None = None) -> Tensor:
        """Run every network."""
        (first, *hidden, last), low = zip(self.biases, self.weights, strict=True), self.hidden_dtype
        x = functional.silu(torch.baddbmm(first[0], x, first[1]).to(low))
        for bias, weight in hidden:
            change = functional.silu(torch.baddbmm(bias.to(low), x, weight.to(low)))
            x = x + change if change.shape == x.shape else change
        return torch.baddbmm(last[0], x.float(), last[1])


def with_ramps(inputs: Inputs, knots: Float[Tensor, "knot input"]) -> Inputs:
    """The inputs, and a soft step at each of their knots.

    A force that one input switches on, as at a joint's limit, is then learned from that input
    alone, and so holds in poses that the log never showed.
    """
    return torch.cat([inputs, (2 * (inputs[:, :, None] - knots)).tanh_().flatten(2)], dim=2)


class Prediction(NamedTuple):
    """The standardised (change of state, reward), its log deviation, and the end's logit.

    `white` is the networks' part of the outcome, in whitened units.
    """

    outcome: Tensor
    log_std: Tensor
    logit: Tensor
    white: Tensor


@dataclass(frozen=True, eq=False)
class Dynamics:
    """Simulators on standardised states and actions.

    A linear map predicts the outcome, and the networks what it leaves, in whitened units. Laws such
    as "position integrates velocity" then hold far from the log too, and so hold for the noise.

    Attributes:
        linear: (input, outcome). colour: (outcome, outcome), from the whitened units.
        knots: (knot, input) some quantiles of each input.
        scales: (2, input + outcome): the means and the deviations that standardise both.
        bounds: (2, state + 1): the least and the most of the standardised states, and of rewards.
        walls: (2, state): the bounds past which episodes end, and ±1e30 elsewhere.
        noise: (2, outcome): what multiplies the predicted deviation, and the most that it may be.
        odds: () what undoes the oversampling of terminals in the logit.
        usual: () the members' disagreement that 95% of logged steps stay under.
        firsts: (episode, state) logged first observations.
    """

    networks: Residual
    linear: Tensor
    colour: Tensor
    knots: Tensor
    scales: Tensor
    bounds: Tensor
    walls: Tensor
    noise: Tensor
    odds: Tensor
    usual: Tensor
    firsts: Tensor

    def scale(self) -> list[Scale]:
        """The scales of the states, the actions and the outcomes."""
        states, outcomes = self.walls.shape[1], len(self.colour)
        sizes = states, len(self.linear) - states, outcomes
        return [Scale(*part) for part in self.scales.split(sizes, dim=1)]

    def predict(self, inputs: Inputs) -> Prediction:
        """Each member's prediction for its own batch."""
        output = self.networks(with_ramps(inputs, self.knots))
        white, log_std, logit = output.split(len(self.colour), dim=2)
        outcome = white @ self.colour + inputs @ self.linear
        return Prediction(outcome, log_std.clamp(*LOG_STD), logit[..., 0], white)

    def disagreement(self, inputs: Inputs, outcome: Tensor, turn: int) -> Tensor:
        """How far another member's outcome is from each one's own. `turn` picks the other."""
        shift = 1 + turn % (len(inputs) - 1)
        other = self.predict(inputs.roll(shift, 0)).outcome.roll(-shift, 0)
        return (other - outcome).square().mean(dim=2).sqrt()

    def arrays(self) -> dict[str, np.ndarray]:
        """All that `restore_dynamics` needs."""
        tensors = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        return {k: t.numpy(force=True) for k, t in (tensors | self.networks.state_dict()).items()}


def restore_dynamics(arrays: Mapping[str, np.ndarray], device: torch.device) -> Dynamics:
    """The ensemble whose `arrays` these are."""
    tensors = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
    plain = {each.name: tensors.pop(each.name) for each in fields(Dynamics)[1:]}
    shapes = [tensors[f"weights.{index}"].shape for index in range(len(tensors) // 2)]
    sizes = [shapes[0][1], *(shape[2] for shape in shapes)]
    networks = Residual(shapes[0][0], sizes, torch.Generator(device), alike=False)
    networks.load_state_dict(tensors)
    return Dynamics(networks.requires_grad_(False), **plain)
