"""The hierarchical encoder that maps a policy's (state, action) pairs to a score."""

from collections.abc import Hashable

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from sopr.supervised.layout import Layout, whole
from sopr.supervised.settings import SoprSettings

type Moments = tuple[Tensor, Tensor]
"""The mean and the covariance of the pairs."""


class Dropout:
    """One step's dropout masks, drawn once and shared by all its policies.

    Each score sees ordinary dropout, the masks cost one policy's worth, and the noise largely
    cancels in the score differences that the loss is made of.
    """

    def __init__(self, rate: float = 0.0, generator: torch.Generator | None = None) -> None:
        self.rate, self.generator = rate, generator
        self._masks: dict[Hashable, Tensor] = {}

    def mask(self, site: Hashable, x: Tensor) -> Tensor:
        """The scaled mask at `site`, for one policy of `x`."""
        if site not in self._masks:
            draws = torch.rand(x.shape[1:], generator=self.generator, device=x.device)
            self._masks[site] = draws.ge_(self.rate).div_(1 - self.rate)
        return self._masks[site]

    def __call__(self, site: Hashable, x: Tensor) -> Tensor:
        return x * self.mask(site, x) if self.rate else x

    def residual(self, site: Hashable, x: Tensor, change: Tensor) -> Tensor:
        """x + dropout(change), in one pass."""
        return torch.addcmul(x, change, self.mask(site, change)) if self.rate else x + change


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A linear layer on (policy, slot, width)."""
    if x.is_cuda or x.shape[0] * x.shape[1] < 2048:
        return functional.linear(x, weight, bias)
    # As a 1×1 convolution it runs on oneDNN, which beats PyTorch's BLAS on tall matrices.
    image = x.unsqueeze(2).permute(0, 3, 1, 2)
    return functional.conv2d(image, weight[..., None, None], bias).permute(0, 2, 3, 1).squeeze(2)


def _attend(layer: nn.TransformerEncoderLayer, x: Tensor, layout: Layout, drop: Dropout) -> Tensor:
    """Self-attention within each cluster."""
    attention = layer.self_attn
    projections = zip(
        attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
    )
    query, key, value = (_linear(x, weight, bias) for weight, bias in projections)
    # The fused kernel cannot drop attention weights, so the values that they weigh are dropped.
    value = drop((layer, "value"), value)
    outputs = []
    for mask, *parts in zip(layout.masks, *map(layout.batches, (query, key, value)), strict=True):
        q, k, v = (
            p.flatten(0, 1).unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for p in parts
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, mask.repeat(len(x), 1, 1, 1))
        outputs.append(mixed.transpose(1, 2).reshape(len(x), -1, x.shape[2]))
    joined = outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)
    return _linear(joined, attention.out_proj.weight, attention.out_proj.bias)


class Level(nn.Module):
    """Encodes each cluster and mean-pools it. Without attention, its layers are residual MLPs."""

    def __init__(self, width: int, layers: int, heads: int, feedforward: int, attend: bool) -> None:
        super().__init__()
        # The stock layers hold and initialise the parameters; `forward` runs them on a layout.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, feedforward) for _ in range(layers)
        )
        self.attend = attend
        if not attend:
            for layer in self.layers:
                del layer.self_attn, layer.norm1

    def forward(
        self, x: Float[Tensor, "policy slot width"], layout: Layout, drop: Dropout
    ) -> Float[Tensor, "policy cluster width"]:
        """One vector for each cluster."""
        for layer in self.layers:
            assert isinstance(layer, nn.TransformerEncoderLayer)
            if self.attend:
                x = layer.norm1(drop.residual((layer, 1), x, _attend(layer, x, layout, drop)))
            hidden = drop((layer, 2), _linear(x, layer.linear1.weight, layer.linear1.bias).relu())
            change = _linear(hidden, layer.linear2.weight, layer.linear2.bias)
            x = layer.norm2(drop.residual((layer, 3), x, change))
        batches = zip(layout.pooling, layout.batches(x), strict=True)
        return torch.cat([(pooling @ batch).squeeze(2) for pooling, batch in batches], dim=1)


class Encoder(nn.Module):
    """Linear, batch norm and ReLU on each pair; a low and a high level; a linear score."""

    def __init__(self, pair_size: int, settings: SoprSettings, attend: bool) -> None:
        super().__init__()
        s = settings
        self.lift = nn.Linear(pair_size, s.width, bias=False)
        self.scale = nn.Parameter(torch.ones(s.width))
        self.shift = nn.Parameter(torch.zeros(s.width))
        self.low = Level(s.width, s.low_layers, s.low_heads, s.low_feedforward, attend)
        self.high = Level(s.width, s.high_layers, s.high_heads, s.high_feedforward, attend)
        self.head = nn.Linear(s.width, 1, bias=False)

    def forward(
        self,
        pairs: Float[Tensor, "policy slot pair"],
        layout: Layout,
        moments: Moments,
        drop: Dropout,
    ) -> Float[Tensor, " policy"]:
        """Each policy's score.

        Batch norm after a linear map W depends on the batch only through its inputs' moments: the
        mean is Wμ and the variance is diag(WΣWᵀ). Given those, no policy's score needs another's.
        """
        mean, covariance = moments
        weight = self.lift.weight
        variance = (weight @ covariance * weight).sum(dim=1)
        weight = weight * (self.scale * (variance + 1e-5).rsqrt())[:, None]
        x = functional.linear(pairs, weight, self.shift - weight @ mean).relu()
        x = self.low(x, layout, drop)
        x = self.high(x, whole(x.shape[1], x.device), drop)
        scores: Tensor = self.head(x).flatten()
        return scores


def moments_of(pairs: Float[Tensor, "*batch pair"]) -> Moments:
    """The mean and the biased covariance, as batch norm takes them."""
    flat = pairs.flatten(0, -2)
    mean = flat.mean(dim=0)
    centred = flat - mean
    return mean, centred.T @ centred / len(flat)
