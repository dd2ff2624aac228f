"""Layers as plain data, so that any feed-forward actor is rebuilt without its library."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

type Weights = Mapping[str, Tensor]

ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "celu": functional.celu,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "hardswish": functional.hardswish,
    "hardtanh": functional.hardtanh,
    "identity": lambda x: x,
    "leakyrelu": functional.leaky_relu,
    "mish": functional.mish,
    "relu": torch.relu,
    "relu6": functional.relu6,
    "selu": functional.selu,
    "sigmoid": torch.sigmoid,
    "silu": functional.silu,
    "softplus": functional.softplus,
    "softsign": functional.softsign,
    "tanh": torch.tanh,
    "tanhshrink": functional.tanhshrink,
}
"""Keyed by the lower-case name of the `torch.nn` class, and used with that class's defaults."""

_OPERATIONS: dict[str, Callable[..., Tensor]] = ACTIVATIONS | {
    "linear": functional.linear,
    "affine": lambda x, scale, shift: x * scale + shift,
    "standardise": lambda x, mean, std: ((x.to(mean.dtype) - mean) / std).float(),
    "one_hot": lambda x, states: (x == states).float(),
    "clip": torch.clamp,
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
    "geglu": lambda x: x.chunk(2, -1)[0] * functional.gelu(x.chunk(2, -1)[1]),
    "square": torch.square,
    "half_log": lambda x: x.log() / 2,
}


@dataclass(frozen=True)
class Layer:
    """An operation's name and the tensors that it takes after its input."""

    operation: str
    tensors: tuple[Tensor, ...] = ()


def forward(layers: Iterable[Layer], x: Tensor) -> Tensor:
    """Apply `layers` in order."""
    for layer in layers:
        x = _OPERATIONS[layer.operation](x, *layer.tensors)
    return x


def linear(weights: Weights, name: str) -> Layer:
    """The linear layer stored as `name.weight`, with `name.bias` if there is one."""
    weight = weights[f"{name}.weight"].float()
    return Layer("linear", (weight, weights.get(f"{name}.bias", torch.zeros(len(weight))).float()))


def constant(values: Tensor, inputs: int) -> Layer:
    """A layer that gives `values` whatever comes in."""
    return Layer("linear", (torch.zeros(values.numel(), inputs), values.flatten()))


def clip(low: float, high: float) -> Layer:
    """A clip to [low, high]."""
    return Layer("clip", (torch.tensor(float(low)), torch.tensor(float(high))))


def batch_norm(mean: Tensor, var: Tensor, scale: Tensor, shift: Tensor, eps: float) -> Layer:
    """Batch normalisation at its running statistics."""
    scale = scale / (var + eps).sqrt()
    return Layer("affine", (scale, shift - mean * scale))


def mean_over(layer: Layer, shape: tuple[int, int], axis: int) -> Layer:
    """A linear layer whose outputs, viewed as `shape`, are averaged over `axis`."""
    return Layer("linear", tuple(t.unflatten(0, shape).mean(axis) for t in layer.tensors))


def numbered(weights: Weights, prefix: str) -> list[str]:
    """The members of the `nn.Sequential` called `prefix` that hold tensors, in order."""
    found = {k[len(prefix) + 1 :].split(".")[0] for k in weights if k.startswith(f"{prefix}.")}
    return [f"{prefix}.{index}" for index in sorted(filter(str.isdigit, found), key=int)]
