"""The hierarchical encoder that maps a policy's (state, action) pairs to a score."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from threading import Lock

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn import functional

from sopr.precision import quick_dtype
from sopr.supervised.settings import SoprSettings

type Moments = tuple[Tensor, Tensor]
"""The mean and the covariance of the pairs."""

type Tokens = Float[Tensor, "policy cluster token width"]

_TALL, _CACHED = 1024, 2048


class Dropout:
    """One step's dropout masks, drawn once and shared by all its policies.

    Each score sees ordinary dropout, the masks cost one policy's worth, and the noise largely
    cancels in the score differences that the loss is made of.
    """

    def __init__(self, rate: float = 0.0, generator: torch.Generator | None = None) -> None:
        self.rate, self.generator = rate, generator
        self._masks: dict[Hashable, Tensor] = {}
        self._lock = Lock()

    def _mask(self, site: Hashable, x: Tensor, additive: bool = False) -> Tensor:
        # Threads ask for the sites in one order, so the lock also keeps the draws reproducible.
        with self._lock:
            if site not in self._masks:
                kept = torch.rand(x.shape[1:], generator=self.generator, device=x.device).ge_(
                    self.rate
                )
                self._masks[site] = (
                    kept.sub_(1).mul_(1e30) if additive else kept.div_(1 - self.rate)
                )
            return self._masks[site]

    def __call__(self, site: Hashable, x: Tensor) -> Tensor:
        return x * self._mask(site, x) if self.rate else x

    def residual(self, site: Hashable, x: Tensor, change: Tensor) -> Tensor:
        """x + dropout(change), in one pass."""
        return torch.addcmul(x, change, self._mask(site, change)) if self.rate else x + change

    def relu(self, site: Hashable, x: Tensor) -> Tensor:
        """(1 − rate) dropout(relu(x)). A dropped unit is pushed far below 0, for ReLU to drop."""
        return (x + self._mask(site, x, additive=True)).relu_() if self.rate else x.relu_()


def _linear(x: Tokens, weight: Tensor, bias: Tensor) -> Tokens:
    if x.is_cuda or x.dtype != weight.dtype or x.numel() < _TALL * x.shape[3]:
        return functional.linear(x, weight.to(x.dtype), bias.to(x.dtype))
    # As a 1×1 convolution it runs on oneDNN, which beats PyTorch's BLAS on tall matrices.
    image = x.flatten(0, 1).unsqueeze(2).permute(0, 3, 1, 2)
    output = functional.conv2d(image, weight[..., None, None], bias)
    return output.permute(0, 2, 3, 1).view(*x.shape[:3], -1)


def _attend(attention: nn.MultiheadAttention, x: Tokens, drop: Dropout) -> Tokens:
    """Self-attention within each cluster."""
    projections = zip(
        attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
    )
    query, key, value = (_linear(x, weight, bias) for weight, bias in projections)
    # The fused kernel cannot drop attention weights, so the values that they weigh are dropped.
    parts = query, key, drop(attention, value)
    q, k, v = (
        p.flatten(0, 1).unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for p in parts
    )
    mixed = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(x.shape)
    return _linear(mixed, attention.out_proj.weight, attention.out_proj.bias)


def _folded(attention: nn.MultiheadAttention, dtype: torch.dtype) -> Callable[[Tokens], Tokens]:
    """`_attend` without dropout, in four plain products that copy nothing.

    Each head's keys fold into its queries and its values into the output, so the tokens themselves
    serve as both. The keys' bias moves no softmax, and the values' passes through it.
    """
    heads, out = attention.num_heads, attention.out_proj
    wq, wk, wv = attention.in_proj_weight.unflatten(0, (3, heads, -1))
    bq, _, bv = attention.in_proj_bias.view(3, heads, -1, 1)
    wk = wk.mT / attention.head_dim**0.5
    ask = (wk @ wq).flatten(0, 1).to(dtype), (wk @ bq).flatten().to(dtype)
    tell = torch.einsum("ohd,hdw->ohw", out.weight.unflatten(1, (heads, -1)), wv).flatten(1)
    answer = tell.to(dtype), (out.weight @ bv.flatten() + out.bias).to(dtype)

    def attend(x: Tokens) -> Tokens:
        queries = functional.linear(x, *ask).view(*x.shape[:2], -1, x.shape[3])
        mixed = (queries @ x.mT).softmax(dim=3) @ x
        return functional.linear(mixed.view(*x.shape[:3], -1), *answer)

    return attend


class Level(nn.Module):
    """Encodes each cluster and mean-pools it. Without attention, its layers are residual MLPs."""

    def __init__(self, width: int, layers: int, heads: int, feedforward: int, attend: bool) -> None:
        super().__init__()
        # The stock layers hold and initialise the parameters; `forward` is a faster way through.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, feedforward) for _ in range(layers)
        )
        self.attend = attend
        if not attend:
            for layer in self.layers:
                del layer.self_attn, layer.norm1

    def forward(
        self, x: Tokens, drop: Dropout, folded: Sequence[Callable[[Tokens], Tokens]] = ()
    ) -> Float[Tensor, "policy cluster width"]:
        """One vector for each cluster. `folded` stands in for the layers' attention."""
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, nn.TransformerEncoderLayer)
            first, second = layer.linear1, layer.linear2
            if self.attend:
                change = folded[index](x) if folded else _attend(layer.self_attn, x, drop)
                x = layer.norm1(drop.residual(layer.norm1, x, change))
            hidden = drop.relu(first, _linear(x, first.weight, first.bias))
            change = _linear(hidden, second.weight / (1 - drop.rate), second.bias)
            x = layer.norm2(drop.residual(layer.norm2, x, change))
        return x.mean(dim=2, dtype=first.weight.dtype)

    def quickly(self, parts: Iterable[Tokens]) -> Float[Tensor, "policy cluster width"]:
        """`forward` for scoring, in low precision where that is faster."""
        dtype = quick_dtype(torch.device("cpu"))
        attentions = (each for each in self.modules() if isinstance(each, nn.MultiheadAttention))
        folded = [_folded(each, dtype) for each in attentions if dtype == torch.bfloat16]
        return torch.cat([self(part.to(dtype), Dropout(), folded) for part in parts], dim=1)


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
        self, pairs: Float[Tensor, "policy cluster state pair"], moments: Moments, drop: Dropout
    ) -> Float[Tensor, " policy"]:
        """Each policy's score.

        Batch norm after a linear map W depends on the batch only through its inputs' moments: the
        mean is Wμ and the variance is diag(WΣWᵀ). Given those, no policy's score needs another's.
        """
        mean, covariance = moments
        weight = self.lift.weight
        variance = (weight @ covariance * weight).sum(dim=1)
        weight = weight * (self.scale * (variance + 1e-5).rsqrt())[:, None]
        bias = self.shift - weight @ mean
        if torch.is_grad_enabled() or pairs.is_cuda or pairs[0, ..., 0].numel() <= _CACHED:
            clusters = self.low(functional.linear(pairs, weight, bias).relu(), drop)
        else:
            # A few clusters at a time stay in the cache, and over so many, rounding is mild.
            parts = pairs.split(max(1, _CACHED // pairs[:, 0, :, 0].numel()), 1)
            clusters = self.low.quickly(functional.linear(x, weight, bias).relu_() for x in parts)
        scores: Tensor = self.head(self.high(clusters[:, None], drop)).flatten()
        return scores


def moments_of(pairs: Float[Tensor, "*batch pair"]) -> Moments:
    """The mean and the biased covariance, as batch norm takes them."""
    flat = pairs.flatten(0, -2)
    mean = flat.mean(dim=0)
    centred = flat - mean
    return mean, centred.T @ centred / len(flat)
