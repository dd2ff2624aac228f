"""Running many policies at once: networks of one shape share each matrix product."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from sopr.policies.bound import BoundPolicy
from sopr.policies.distributions import Box
from sopr.policies.layers import Layer, forward
from sopr.policies.network import NetworkPolicy

type Observations = Float[np.ndarray, "policy row size"]
type Act = Callable[[Observations], np.ndarray]


def _shape(bound: BoundPolicy) -> Hashable:
    policy = bound.policy
    if not isinstance(policy, NetworkPolicy) or policy.box is None:
        return bound
    layers = (*policy.body, *policy.head)
    shapes = tuple((x.operation, *((t.shape, t.dtype) for t in x.tensors)) for x in layers)
    return shapes, policy.box.squash, policy.box.low.shape


def _stacked(group: Sequence[BoundPolicy]) -> Act:
    networks = [each.policy for each in group if isinstance(each.policy, NetworkPolicy)]
    boxes = [network.box for network in networks if network.box is not None]

    def in_turn(observations: Observations) -> np.ndarray:
        return np.stack([each.deployed(o) for each, o in zip(group, observations, strict=True)])

    if not boxes:
        return in_turn
    columns = list(zip(*((*network.body, *network.head) for network in networks), strict=True))
    tensors = [
        tuple(map(torch.stack, zip(*(layer.tensors for layer in column), strict=True)))
        for column in columns
    ]
    low, high = torch.stack([box.low for box in boxes]), torch.stack([box.high for box in boxes])

    @torch.vmap
    def act(tensors: list[tuple[Tensor, ...]], low: Tensor, high: Tensor, x: Tensor) -> Tensor:
        layers = (Layer(c[0].operation, own) for c, own in zip(columns, tensors, strict=True))
        return Box(low, high, boxes[0].squash)(forward(layers, x))

    def at_once(observations: Observations) -> np.ndarray:
        actions: np.ndarray = act(
            tensors, low, high, torch.from_numpy(observations).float()
        ).numpy()
        # One at a time, the policy at fault is named.
        return actions if np.isfinite(actions).all() else in_turn(observations)

    return at_once


def together(policies: Sequence[BoundPolicy]) -> Act:
    """A function from each policy's own observations to its `deployed` actions there."""
    places: dict[Hashable, list[int]] = defaultdict(list)
    for index, policy in enumerate(policies):
        places[_shape(policy)].append(index)
    groups = [(rows, _stacked([policies[row] for row in rows])) for rows in places.values()]

    def act(observations: Observations) -> np.ndarray:
        actions = np.empty((*observations.shape[:2], policies[0].spaces.action_size), np.float32)
        for rows, stacked in groups:
            actions[rows] = stacked(observations[rows])
        return actions

    return act
