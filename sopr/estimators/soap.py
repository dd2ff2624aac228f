"""SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradients.

On a simulator's regression it reaches under half of Adam's error in less time. PyTorch has no
such optimiser that takes a stack of matrices.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MEASURE_EVERY, _ROTATE_EVERY = 5, 50
_WIDEST = 256


class _Basis:
    """The rotations on both sides of a stack of matrices. A very wide side is left as it is."""

    def __init__(self, weight: Tensor) -> None:
        self.moments = {
            side: weight.new_zeros(len(weight), size, size)
            for side, size in enumerate(weight.shape[1:])
            if size <= _WIDEST
        }
        self.vectors: dict[int, Tensor] = {}

    def measure(self, gradient: Tensor) -> None:
        for side, moment in self.moments.items():
            moment.lerp_((gradient.mT @ gradient if side else gradient @ gradient.mT).float(), 0.05)

    def refresh(self, dtype: torch.dtype) -> None:
        for side, moment in self.moments.items():
            scaled = (moment / moment.amax(dim=(1, 2), keepdim=True)).nan_to_num(0, 0, 0)
            scaled.diagonal(dim1=1, dim2=2).add_(1e-6)
            self.vectors[side] = torch.linalg.eigh(scaled).eigenvectors.to(dtype).contiguous()

    def rotate(self, x: Tensor, back: bool = False) -> Tensor:
        for side, vectors in self.vectors.items():
            turn = vectors.mT if back else vectors
            x = x.to(turn.dtype) @ turn if side else turn.mT @ x.to(turn.dtype)
        return x


class Soap:
    """Stacked `weights` are rotated and decayed. `biases` get plain Adam."""

    def __init__(
        self, weights: Sequence[Tensor], biases: Sequence[Tensor], decay: float, dtype: torch.dtype
    ) -> None:
        self.weights, self.biases, self.decay, self.dtype = weights, biases, decay, dtype
        self.bases = [_Basis(weight) for weight in weights]
        # Adam moves these from 0, and each move is rotated back onto its weight.
        self.moves = [torch.zeros_like(weight) for weight in weights]
        self.adam = torch.optim.Adam([*self.moves, *biases], betas=(0.95, 0.99), fused=True)
        self.steps = 0

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Apply the gradients at this learning rate, and clear them."""
        for weight, move, basis in zip(self.weights, self.moves, self.bases, strict=True):
            assert weight.grad is not None
            gradient = weight.grad.to(self.dtype)
            if self.steps % _MEASURE_EVERY == 0 or self.steps < 10:
                basis.measure(gradient)
            if self.steps % _ROTATE_EVERY == 0 or self.steps in (5, 15):
                momentum = self.adam.state[move].get("exp_avg", move)
                unrotated = basis.rotate(momentum, back=True)
                basis.refresh(self.dtype)
                momentum.copy_(basis.rotate(unrotated))
            move.grad = basis.rotate(gradient).float()
        self.adam.param_groups[0]["lr"] = rate
        self.adam.step()
        for weight, move, basis in zip(self.weights, self.moves, self.bases, strict=True):
            weight.mul_(1 - self.decay * rate).add_(basis.rotate(move, back=True))
            move.zero_()
        for parameter in (*self.weights, *self.biases):
            parameter.grad = None
        self.steps += 1
