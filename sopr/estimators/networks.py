"""Many small networks trained side by side, and the standardised inputs that they take."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from sopr.estimators.graphs import replayed
from sopr.logs.log import Log
from sopr.method import Problem
from sopr.policies.bound import BoundPolicy, one_hot
from sopr.precision import quick_dtype
from sopr.progress import track

# Rows past this add nothing that a few thousand gradient steps could use.
_MAX_ROWS = 500_000
_MAX_FLOATS = 2**26
CANDIDATES_AT_ONCE = 16


class Networks(nn.Module):
    """`count` ReLU networks of one shape, run as batched matrix products.

    With `alike` they all start from the same weights, so that their errors are shared and each
    one's result is the same in any company.
    """

    def __init__(
        self, count: int, sizes: Sequence[int], generator: torch.Generator, alike: bool
    ) -> None:
        super().__init__()

        def draw(rows: int, fan_in: int, width: int) -> nn.Parameter:
            shape = (1 if alike else count, rows, width)
            uniform = torch.rand(shape, generator=generator, device=generator.device) * 2 - 1
            return nn.Parameter((uniform / fan_in**0.5).expand(count, -1, -1).clone())

        self.weights = nn.ParameterList(draw(a, a, b) for a, b in pairwise(sizes))
        self.biases = nn.ParameterList(draw(1, a, b) for a, b in pairwise(sizes))
        self.hidden_dtype = quick_dtype(generator.device)

    def forward(
        self, x: Float[Tensor, "#count batch input"], which: slice | None = None
    ) -> Float[Tensor, "count batch output"]:
        """Run every network, or those in `which`."""
        last = len(self.weights) - 1
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            if which is not None:
                weight, bias = weight[which], bias[which]
            dtype = self.hidden_dtype if 0 < index < last else torch.float32
            x = torch.baddbmm(
                bias.to(dtype), x.to(dtype).expand(len(weight), -1, -1), weight.to(dtype)
            )
            x = x.relu_() if index < last else x
        return x


def adam(parameters: Sequence[Tensor], **settings: Any) -> tuple[torch.optim.Adam, Tensor]:
    """Adam, and its learning rate as a tensor to fill, which a replayed step then sees."""
    rate = parameters[0].new_zeros(())
    return torch.optim.Adam(parameters, rate, fused=True, capturable=rate.is_cuda, **settings), rate


def descend(
    networks: Networks,
    loss: Callable[[], Tensor],
    generator: torch.Generator,
    learning_rate: float,
    steps: int,
    description: str,
) -> Iterator[int]:
    """Lower `loss` by Adam at a rate that falls to 0, and yield each step's number after it."""
    optimiser, rate = adam(list(networks.parameters()))

    def once() -> None:
        loss().backward()
        optimiser.step()
        optimiser.zero_grad()

    run = replayed(once, generator)
    for step in track(range(steps), description, steps):
        rate.fill_(learning_rate * min(1, 2 * (1 - step / steps)))
        run()
        yield step


@dataclass(frozen=True, eq=False)
class Scale:
    """The mean and the deviation of each column."""

    mean: Tensor
    deviation: Tensor

    def __call__(self, values: np.ndarray | Tensor) -> Tensor:
        """Standardise."""
        return (_tensor(values, self.mean.device) - self.mean) / self.deviation

    def undo(self, values: Tensor) -> Tensor:
        """Back to the original units."""
        return values * self.deviation + self.mean


def _tensor(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(np.require(values, np.float32, ["C", "W"]))
    return values.to(device)


def scale_of(values: np.ndarray | Tensor, device: torch.device) -> Scale:
    """The scale of `values`; a constant column is only shifted."""
    deviation, mean = torch.std_mean(_tensor(values, device), dim=0, correction=0)
    return Scale(mean, torch.where(deviation > 1e-6, deviation, 1))


@dataclass(frozen=True, eq=False)
class Transitions:
    """A sample of a log's steps, standardised and on the device. Discrete actions are one-hot."""

    log: Log
    rows: np.ndarray
    firsts: np.ndarray
    state_scale: Scale
    action_scale: Scale
    states: Tensor
    actions: Tensor
    rewards: Tensor
    following: Tensor
    terminals: Tensor
    continues: Tensor

    def logged(self, actions: np.ndarray) -> Tensor:
        """Actions in the log's form, as a network takes them."""
        return self.action_scale(_vectors(self.log, actions))

    def taken(self, candidates: Sequence[BoundPolicy], observations: np.ndarray) -> Tensor:
        """(candidate, row, action): what each candidate does at `observations`."""
        return torch.stack([self.action_scale(each.deployed(observations)) for each in candidates])

    def batch(self, size: int | tuple[int, int], generator: torch.Generator) -> Tensor:
        """Random rows."""
        shape = (size,) if isinstance(size, int) else size
        return torch.randint(len(self.rows), shape, generator=generator, device=generator.device)


def _vectors(log: Log, actions: np.ndarray) -> np.ndarray:
    return one_hot(actions, log.spaces.action_size) if log.discrete else actions


def transitions_of(problem: Problem) -> Transitions:
    """The problem's sample, made once."""

    def sample() -> Transitions:
        log, device = problem.log, problem.options.torch_device
        rng = np.random.default_rng(problem.options.seed)
        width = log.spaces.observation_size + log.spaces.action_size
        size = min(len(log), _MAX_ROWS, _MAX_FLOATS // width)
        rows = np.sort(rng.choice(len(log), size, replace=False))
        observations, actions = log.observations[rows], _vectors(log, log.actions[rows])
        state_scale = scale_of(observations, device)
        action_scale = scale_of(np.zeros_like(actions[:1]) if log.discrete else actions, device)
        return Transitions(
            log,
            rows,
            log.observations[rng.permutation(log.starts)[:4096]],
            state_scale,
            action_scale,
            state_scale(observations),
            action_scale(actions),
            _tensor(log.rewards[rows], device),
            state_scale(log.following(rows)),
            _tensor(log.terminals[rows], device),
            _tensor(log.continues[rows], device),
        )

    return problem.shared("transitions", sample)


def seeded(problem: Problem) -> torch.Generator:
    """A new generator on the problem's device."""
    return torch.Generator(problem.options.torch_device).manual_seed(problem.options.seed)


def join(*parts: Tensor) -> Tensor:
    """Concatenate along the last axis, repeating a part that all networks share."""
    batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return torch.cat([part.expand(*batch, -1) for part in parts], dim=-1)
