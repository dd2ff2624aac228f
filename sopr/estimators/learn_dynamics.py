"""Learning an ensemble of simulators from a log."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional

from sopr.errors import InputError
from sopr.estimators.dynamics import LOG_STD, Dynamics, Residual, with_ramps
from sopr.estimators.graphs import replayed
from sopr.estimators.networks import Transitions, scale_of, seeded, transitions_of
from sopr.estimators.returns import reward_range
from sopr.estimators.soap import WIDEST, Soap
from sopr.method import Problem
from sopr.progress import track

type Curve = list[tuple[int, float]]

_TERMINALS_A_BATCH = 16
_PROBES = 8192
_KNOTS = 4
_FAR = 1e30


@dataclass(frozen=True)
class ModelSettings:
    """The `[model]` table, for `model` and `auto`."""

    members: Annotated[int, Field(ge=2, le=64)] = 4
    """Networks in the ensemble, each with its own start and its own batches."""
    steps: PositiveInt = 3000
    """Gradient steps, at most; a small log gets fewer."""
    hidden: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (128, 128, 128, 128)
    """The hidden layers."""
    batch: PositiveInt = 256
    """Steps in a batch."""
    learning_rate: PositiveFloat = 1.2e-2
    """The learning rate, which falls to 0 over the last two thirds."""
    decay: NonNegativeFloat = 0.1
    """The weight decay, which keeps predictions tame away from the log."""
    rollouts: Annotated[int, Field(gt=0, le=2**16)] | None = None
    """Episodes for each candidate in each member. Unset: 16,000 steps' worth, from 16 to 1,024."""


def _rarity(inputs: Tensor, generator: torch.Generator) -> Tensor:
    """How often to train on each row: more where the log is thin, as candidates go there too."""
    sample = inputs[torch.randint(len(inputs), (512,), generator=generator, device=inputs.device)]
    nearest = [
        torch.cdist(rows, sample).topk(3, largest=False).values for rows in inputs.split(4096)
    ]
    squares = torch.cat(nearest)[:, 2].double().square()
    return (squares / squares.mean().clamp(min=1e-12)).clamp(0.1, 20) ** 0.3


def _knots(inputs: Tensor) -> Tensor:
    """Quantiles of each input; fewer of them where the inputs are many."""
    levels = torch.linspace(0.03, 0.97, max(0, min(_KNOTS, WIDEST // inputs.shape[1] - 1)))
    sample = inputs[:: 1 + len(inputs) // _PROBES].sort(dim=0).values
    return sample[(levels * len(sample)).long()]


def _draw(weights: Tensor, shape: tuple[int, int], generator: torch.Generator) -> Tensor:
    """Rows at random, from the running sum of their weights."""
    uniform = torch.rand(shape, generator=generator, device=weights.device, dtype=weights.dtype)
    return torch.searchsorted(weights, uniform * weights[-1], right=True)


def _least_squares(inputs: Tensor, outputs: Tensor) -> Tensor:
    x, y = inputs.double(), outputs.double()
    ridge = 1e-5 * max(len(x), 1) * torch.eye(x.shape[1]).to(x)
    weights: Tensor = torch.linalg.solve(x.T @ x + ridge, x.T @ y)
    return weights.float()


def _roots(changes: Tensor, rewards: Tensor, *powers: float) -> list[Tensor]:
    """Powers of the residuals' covariance, in which the reward stands apart."""
    blocks = (x.T @ x / max(len(x), 1) for x in (changes, rewards))
    values, vectors = torch.linalg.eigh(torch.block_diag(*blocks))
    return [vectors * values.clamp(min=1e-5) ** power @ vectors.T for power in powers]


def _walls(model: Dynamics, data: Transitions, inputs: Tensor) -> tuple[Tensor, float]:
    """The bounds on states that episodes end by crossing, and the share of ends that they explain.

    A classifier of terminals fails away from the log. A bound keeps working there.
    """
    size, ended = data.states.shape[1], data.terminals > 0
    walls = inputs.new_tensor([[-_FAR], [_FAR]]).repeat(1, size)

    def crossings(rows: Tensor) -> Tensor:
        rows = rows[:: 1 + len(rows) // _PROBES]
        guess = model.predict(rows.expand(len(model.networks.weights[0]), -1, -1))
        scale = model.scale()[2]
        change = scale.undo(guess.outcome).mean(dim=0)[:, :size]
        noise = (guess.log_std.mul(2).exp().mean(dim=0) @ model.colour.square()).sqrt()
        slack, state = (noise * scale.deviation)[:, :size], rows[:, :size] + 1.25 * change
        low, high = model.bounds[:, :size]
        return torch.cat([state - slack < low, state + slack > high], dim=1)

    if not ended.any() or ended.all():
        return walls, 0.0
    ending, going = crossings(inputs[ended]), crossings(inputs[~ended]).float().mean(dim=0)
    ending &= ending.float().mean(dim=0) > 5 * going
    count = len(ending)
    while len(ending) and (best := ending.sum(dim=0).max(dim=0)).values >= 0.03 * count:
        walls.view(-1)[best.indices] = model.bounds[:, :size].flatten()[best.indices]
        ending = ending[~ending[:, best.indices]]
    return walls, 1 - len(ending) / count


@torch.no_grad()
def _finish(model: Dynamics, data: Transitions, inputs: Tensor, white: Tensor) -> Dynamics:
    """Measure the trained ensemble's noise, disagreement and walls on the log."""
    rows = torch.arange(0, len(inputs), 1 + len(inputs) // _PROBES, device=inputs.device)
    batch = inputs[rows].expand(len(model.networks.weights[0]), -1, -1)
    guess = model.predict(batch)
    usual = model.disagreement(batch, guess.outcome, 0).quantile(0.95)
    noise, known = model.noise.clone(), data.continues[rows] > 0
    if known.any():
        errors = guess.white - white[rows]
        # Of true noise the networks explain no more than the linear map does. Where they explain
        # much more, what is left is mostly their own error, and adding it again only does harm.
        noise[0] = (1.25 * errors[:, known].square().mean(dim=(0, 1)).sqrt()).clamp(max=1)
        noise[1] = guess.log_std[0, known].quantile(0.9, dim=0).exp()
    walls, explained = _walls(model, data, inputs)
    odds = model.odds if explained < 0.9 else model.odds.new_tensor(_FAR)
    return replace(model, walls=walls, noise=noise, odds=odds, usual=usual)


def _learn(problem: Problem) -> tuple[Dynamics, Curve]:
    settings = problem.settings(ModelSettings, "model")
    data, generator = transitions_of(problem), seeded(problem)
    if not (data.continues + data.terminals).any():
        raise InputError(f"{problem.log.source}: expected steps with a next state, found none.")
    device, size, going = generator.device, data.states.shape[1], data.continues > 0
    inputs = torch.cat([data.states, data.actions], dim=1)
    outcomes = torch.column_stack([(data.following - data.states) * going[:, None], data.rewards])
    outcome_scale = scale_of(outcomes, device)
    outcomes = outcome_scale(outcomes)
    parts = (inputs[going], outcomes[going, :size]), (inputs, outcomes[:, size:])
    linear = torch.cat([_least_squares(*part) for part in parts], dim=1)
    residuals = outcomes - inputs @ linear
    colour, whiten, weigh = _roots(residuals[going, :size], residuals[:, size:], 0.5, -0.5, 0.25)
    white = residuals @ whiten

    rarity, knots = _rarity(inputs, generator), _knots(inputs)
    anywhere, ending = rarity.cumsum(0), (rarity * data.terminals).cumsum(0)
    extra = _TERMINALS_A_BATCH if ending[-1] else 0  # or a batch would seldom show one
    sizes = (inputs.shape[1] + knots.numel(), *settings.hidden, 2 * size + 3)
    networks = Residual(settings.members, sizes, generator, alike=False)
    networks.weights[0].data.mul_(1.7)
    optimiser = Soap(
        [*networks.weights], [*networks.biases], settings.decay, networks.hidden_dtype, generator
    )
    latest = inputs.new_zeros(())

    def differentiate() -> None:
        rows = _draw(anywhere, (settings.members, settings.batch), generator)
        every = torch.cat([rows, _draw(ending, (settings.members, extra), generator)], dim=1)
        output = networks(with_ramps(inputs[every], knots))
        mean, log_std, _ = output[:, : settings.batch].split(size + 1, dim=2)
        loss = _loss(mean - white[rows], log_std.clamp(*LOG_STD), weigh, going[rows])
        if extra:
            logits, wanted = output[..., -1], data.terminals[every]
            loss = loss + 0.05 * functional.binary_cross_entropy_with_logits(logits, wanted)
        networks.zero_grad()
        loss.backward()
        latest.copy_(loss.detach())

    run = replayed(differentiate, generator)
    steps, curve = min(settings.steps, 300 + 10 * len(inputs) // settings.batch), []
    for step in track(range(steps), "Learning a simulator", steps):
        run()
        optimiser.step(settings.learning_rate * min(1, (step + 1) / 30, 1.5 * (1 - step / steps)))
        if step % 10 == 0:
            curve.append((step, latest.item()))
    networks.zero_grad()
    if not all(weight.isfinite().all() for weight in networks.weights):
        raise InputError("setting model.learning_rate: training diverged. Lower it.")

    scales = (data.state_scale, data.action_scale, outcome_scale)
    states = torch.stack(torch.cat([data.states, data.following[going]]).aminmax(dim=0))
    odds = np.log1p(extra / settings.batch * float(anywhere[-1] / ending[-1])) if extra else _FAR
    rough = Dynamics(
        networks.requires_grad_(False),
        linear,
        colour,
        knots,
        torch.cat([torch.stack([scale.mean, scale.deviation]) for scale in scales], dim=1),
        bounds=torch.column_stack([states, inputs.new_tensor(reward_range(problem.log))]),
        walls=states,
        noise=inputs.new_zeros(2, size + 1),
        odds=inputs.new_tensor(odds),
        usual=inputs.new_zeros(()),
        firsts=torch.tensor(data.firsts, device=device),
    )
    return _finish(rough, data, inputs, white), curve


def _loss(errors: Tensor, log_std: Tensor, weigh: Tensor, going: Tensor) -> Tensor:
    """Quadratic within a step's usual error, so that it finds a mean, and linear past it, so that
    rare impacts do not drown the rest. The deviation is fitted to the errors, and moves no mean."""
    squares = (errors @ weigh).square()
    usual = log_std.detach().mul(2).exp() @ weigh.square()
    change = (squares[..., :-1] + usual[..., :-1] / 4).mean(dim=2).sqrt()
    reward = squares[..., -1] / (2 * squares[..., -1].detach().mean().sqrt() + 1e-6)
    spread = (errors.detach().square() * log_std.mul(-2).exp() + 2 * log_std).clamp(max=50)
    return (going * (change + 0.003 * spread.mean(dim=2)) + 0.3 * reward / errors.shape[2]).mean()


def dynamics_of(problem: Problem) -> tuple[Dynamics, Curve]:
    """The problem's ensemble and its loss curve, trained once."""
    return problem.shared("dynamics", lambda: _learn(problem))
