"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

On a simulator's regression it reaches under half of Adam's error in less time. PyTorch has no
such optimiser that takes a stack of matrices.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from sopr.estimators.graphs import replayed
from sopr.estimators.networks import adam

_MEASURE_EVERY, _ROTATE_EVERY = 5, 50
WIDEST = 256


class _Basis:
    """The rotations on both sides of a stack of matrices. A very wide side is left as it is."""

    def __init__(self, weight: Tensor, dtype: torch.dtype) -> None:
        self.moments = {
            side: weight.new_zeros(len(weight), size, size)
            for side, size in enumerate(weight.shape[1:])
            if size <= WIDEST
        }
        self.vectors = {side: moment.to(dtype, copy=True) for side, moment in self.moments.items()}

    def measure(self, gradient: Tensor) -> None:
        for side, moment in self.moments.items():
            moment.lerp_((gradient.mT @ gradient if side else gradient @ gradient.mT).float(), 0.05)

    def refresh(self) -> None:
        for side, moment in self.moments.items():
            scaled = (moment / moment.amax(dim=(1, 2), keepdim=True)).nan_to_num(0, 0, 0)
            scaled.diagonal(dim1=1, dim2=2).add_(1e-6)
            self.vectors[side].copy_(torch.linalg.eigh(scaled).eigenvectors)

    def rotate(self, x: Tensor, back: bool = False) -> Tensor:
        for side, vectors in self.vectors.items():
            turn = vectors.mT if back else vectors
            x = x.to(turn.dtype) @ turn if side else turn.mT @ x.to(turn.dtype)
        return x


class Soap:
    """Stacked `weights` are rotated and decayed. `biases` get plain Adam."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        biases: Sequence[Tensor],
        decay: float,
        dtype: torch.dtype,
        generator: torch.Generator,
    ) -> None:
        self.weights, self.decay, self.dtype = weights, decay, dtype
        self.bases = [_Basis(weight, dtype) for weight in weights]
        # Adam moves these from 0, and each move is rotated back onto its weight.
        self.moves = [torch.zeros_like(weight) for weight in weights]
        self.adam, self.rate = adam([*self.moves, *biases], betas=(0.95, 0.99))
        self.apply, self.steps = replayed(self._apply, generator), 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients at this learning rate."""
        for weight, move, basis in zip(self.weights, self.moves, self.bases, strict=True):
            assert weight.grad is not None
            if self.steps % _MEASURE_EVERY == 0 or self.steps < 10:
                basis.measure(weight.grad.to(self.dtype))
            if self.steps % _ROTATE_EVERY == 0 or self.steps in (5, 15):
                momentum = self.adam.state[move].get("exp_avg", move)
                unrotated = basis.rotate(momentum, back=True)
                basis.refresh()
                momentum.copy_(basis.rotate(unrotated))
        self.rate.fill_(rate)
        self.apply()
        self.steps += 1

    def _apply(self) -> None:
        for weight, move, basis in zip(self.weights, self.moves, self.bases, strict=True):
            assert weight.grad is not None
            move.grad = basis.rotate(weight.grad).float()
        self.adam.step()
        kept = 1 - self.decay * self.rate
        for weight, move, basis in zip(self.weights, self.moves, self.bases, strict=True):
            weight.mul_(kept).add_(basis.rotate(move, back=True))
            move.zero_()
