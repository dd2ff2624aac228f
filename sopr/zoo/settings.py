"""The settings of `collect` and `label`."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt


@dataclass(frozen=True)
class CollectSettings:
    """The `[collect]` table. What is not here is Stable-Baselines3's default for SAC."""

    steps: PositiveInt = 1_000_000
    """Environment steps to train for, at most."""
    until: float | None = None
    """Stop once the last 20 training episodes have this mean return."""
    snapshots: Annotated[int, Field(ge=2)] = 50
    """Snapshots to keep, evenly spaced from the untrained actor to the last."""
    hidden: tuple[PositiveInt, ...] = (128, 128)
    """The hidden layers of the actor and of each critic."""
    envs: PositiveInt = 4
    """Environments stepped for each gradient step."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's learning rate."""
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01
    """The rate at which the target critics follow."""
    n_steps: PositiveInt = 3
    """Rewards summed before the critic's target bootstraps."""

    def __post_init__(self) -> None:
        if not self.interval:
            raise ValueError(f"expected at least {self.snapshots * self.envs} steps")

    @property
    def interval(self) -> int:
        """Steps between the actors from which snapshots are chosen."""
        return min(5000, self.steps // self.snapshots) // self.envs * self.envs


@dataclass(frozen=True)
class LabelSettings:
    """The `[label]` table."""

    episodes: PositiveInt = 100
    """Episodes for each policy, at most."""
    precision: NonNegativeFloat = 0.01
    """Stop, after each 20 episodes, if the standard error is under this share of the mean."""


TABLES = {"collect": CollectSettings, "label": LabelSettings}
