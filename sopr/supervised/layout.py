"""A subset's states, laid out so that clusters of like size form one dense batch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

# A new batch starts once padding to the current one's length would waste more than this many rows.
_WASTE = 96


@dataclass(frozen=True, eq=False)
class Layout:
    """Slots for states, cluster after cluster, each cluster padded to its batch's length.

    Attributes:
        rows: (slot,) the state in each slot. Padding repeats one of the cluster's own states.
        real: (slot,) false for padding.
        shapes: (clusters, length) of each batch.
        masks: (clusters, 1, 1, length) for each batch: 0, or −∞ for padding.
        pooling: (clusters, 1, length) for each batch: 1 / size, or 0 for padding.
    """

    rows: Tensor
    real: Tensor
    shapes: list[tuple[int, int]]
    masks: list[Tensor]
    pooling: list[Tensor]

    def batches(self, slots: Tensor) -> list[Tensor]:
        """Views of (policy, slot, width) as one (policy, cluster, length, width) a batch."""
        parts = slots.split([count * length for count, length in self.shapes], dim=1)
        return [part.unflatten(1, shape) for part, shape in zip(parts, self.shapes, strict=True)]


def lay_out(rows: np.ndarray, clusters: np.ndarray, device: torch.device) -> Layout:
    """The layout of the states `rows`, which belong to `clusters`."""
    _, inverse, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    grouped, starts = rows[inverse.argsort(kind="stable")], sizes.cumsum() - sizes
    waiting = np.argsort(-sizes, kind="stable")
    slots, reals = [], []
    while len(waiting):
        length = sizes[waiting[0]]
        taken = np.searchsorted((length - sizes[waiting]).cumsum(), _WASTE, "right")
        batch, waiting = waiting[:taken], waiting[taken:]
        real = np.arange(length) < sizes[batch, None]
        slots.append(grouped[starts[batch, None] + np.arange(length) * real].ravel())
        reals.append(torch.tensor(real, device=device))
    return Layout(
        torch.tensor(np.concatenate(slots), device=device),
        torch.cat([each.ravel() for each in reals]),
        [(len(each), each.shape[1]) for each in reals],
        [each.float().log()[:, None, None] for each in reals],
        [(each / each.sum(1, keepdim=True))[:, None] for each in reals],
    )


def whole(length: int, device: torch.device) -> Layout:
    """The layout of a single cluster."""
    return lay_out(np.arange(length), np.zeros(length), device)
