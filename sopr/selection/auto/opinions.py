"""What is known of some policies before any label is looked at."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from sopr.arrays import named

type PerPolicy = Float[np.ndarray, " policy"]


@dataclass(frozen=True, eq=False)
class Opinions:
    """An estimator's view of each policy, and how the policy acts.

    Attributes:
        value: the estimated return.
        support: from 0 to 1, how much of the policy's future the log speaks to.
        spread: the deviation among the estimator's members.
        lasting: the share of its episodes that are still running at the horizon.
        errors: sampling errors, paired across policies; their Gram matrix is their covariance.
        actions: on some logged states, scaled so that logged actions have a variance of 1 in all.
    """

    value: PerPolicy
    support: PerPolicy
    spread: PerPolicy
    lasting: PerPolicy
    errors: Float[np.ndarray, "policy draw"]
    actions: Float[np.ndarray, "policy feature"]

    def __len__(self) -> int:
        return len(self.value)

    def __getitem__(self, rows: np.ndarray | slice) -> Opinions:
        return Opinions(*(array[rows] for array in named(self).values()))


def joined(parts: Sequence[Opinions]) -> Opinions:
    """The policies of all the parts, in order."""
    columns = zip(*(named(part).values() for part in parts), strict=True)
    return Opinions(*(np.concatenate(column) for column in columns))
