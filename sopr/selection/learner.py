"""The scorers that take one more label without training again."""

from typing import Protocol, Self, runtime_checkable

from sopr.method import Scorer
from sopr.policies.bound import BoundPolicy


@runtime_checkable
class Learner(Scorer, Protocol):
    """Its scores' details hold a `trial_gain`: by how much the candidate may beat the first."""

    def learn(self, policy: BoundPolicy, value: float, stderr: float) -> Self:
        """This scorer with one more label."""
