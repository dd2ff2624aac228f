"""SOPR-T's settings."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt


@dataclass(frozen=True)
class SoprSettings:
    """The `[sopr]` table, for `sopr-t` and `sopr-mlp`."""

    states: Annotated[int, Field(gt=0, le=2**18)] = 128
    """Logged states in a subset, drawn evenly from the clusters."""
    clusters: Annotated[int, Field(gt=0, le=4096)] = 8
    """The k of k-means."""
    pool: PositiveInt = 8192
    """Logged states that are clustered and acted on once, and that subsets are drawn from."""
    contrast: Annotated[float, Field(ge=0, le=10)] = 6
    """The power of rank that weighs the best and the worst policies' actions, with which a pair's
    action is contrasted. At 0 there is no contrast, and a pair is the paper's."""
    steps: PositiveInt = 100
    """Gradient steps, each on a new subset."""
    subsets: Annotated[int, Field(gt=0, le=10_000)] = 16
    """Subsets over which a candidate's score is averaged."""
    validate_every: PositiveInt = 10
    """Steps between validations."""
    learning_rate: PositiveFloat = 1e-4
    """Adam's learning rate."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The dropout rate."""
    width: PositiveInt = 64
    """The size of the vector for a pair, and for a cluster."""
    low_layers: Annotated[int, Field(ge=0, le=64)] = 2
    """Layers that encode a cluster's pairs."""
    low_heads: PositiveInt = 2
    """Their attention heads."""
    low_feedforward: PositiveInt = 128
    """Their feed-forward width."""
    high_layers: Annotated[int, Field(ge=0, le=64)] = 1
    """Layers that encode the clusters."""
    high_heads: PositiveInt = 8
    """Their attention heads."""
    high_feedforward: PositiveInt = 512
    """Their feed-forward width."""

    def __post_init__(self) -> None:
        if self.width % self.low_heads or self.width % self.high_heads:
            raise ValueError(f"expected a width that both head counts divide, found {self.width}")
