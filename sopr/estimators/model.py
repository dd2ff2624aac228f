"""Model-based evaluation: roll candidates out in an ensemble of learned simulators."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional

from sopr.errors import InputError
from sopr.estimators.behaviour import UNSEEN_SHARE, BehaviourSettings, behaviour_of
from sopr.estimators.counts import is_tabular
from sopr.estimators.estimator import estimator
from sopr.estimators.networks import (
    CANDIDATES_AT_ONCE,
    Networks,
    Scale,
    Transitions,
    descend,
    join,
    scale_of,
    seeded,
    transitions_of,
)
from sopr.estimators.returns import reward_range
from sopr.estimators.tabular import solve
from sopr.method import LEVEL, Problem, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy
from sopr.progress import track

_LEFT_FLAG, _LEFT_BREAK = 0.1, 0.5
_TERMINALS_A_BATCH = 16
_DRAWS = 1000


@dataclass(frozen=True)
class ModelSettings:
    """The `[model]` table. Members predict the state's change, the reward and termination."""

    members: Annotated[int, Field(ge=2, le=64)] = 5
    """Networks in the ensemble, each with its own start and its own batches."""
    steps: PositiveInt = 10_000
    """Gradient steps, at most; a small log gets fewer."""
    hidden: tuple[PositiveInt, ...] = (256, 256, 256)
    """The hidden layers."""
    batch: PositiveInt = 256
    """Steps in a batch."""
    learning_rate: PositiveFloat = 2e-3
    """Adam's learning rate, which falls to 0 over the second half."""
    rollouts: PositiveInt | None = None
    """Episodes for each candidate in each member. Unset: 32,000 steps' worth, from 32 to 512."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Simulators on standardised states. `odds` undoes the oversampling of terminals."""

    networks: Networks
    data: Transitions
    change_scale: Scale
    reward_scale: Scale
    odds: float

    def predict(self, states: Tensor, actions: Tensor) -> list[Tensor]:
        """The change's mean and log deviation, the reward, and the logit of termination."""
        size = states.shape[-1]
        return list(self.networks(join(states, actions)).split([size, size, 1, 1], dim=2))


def _train(problem: Problem) -> Ensemble:
    settings = problem.settings(ModelSettings, "model")
    data, generator = transitions_of(problem), seeded(problem)
    if not (data.continues + data.terminals).any():
        raise InputError(f"{problem.log.source}: expected steps with a next state, found none.")
    device, size = generator.device, data.states.shape[1]
    changes = (data.following - data.states) * data.continues[:, None]
    ends = data.terminals.nonzero().flatten()
    extra = _TERMINALS_A_BATCH if len(ends) else 0
    odds = (
        float(np.log1p(extra / (settings.batch * len(ends) / len(data.rows)))) if extra else np.inf
    )
    sizes = (size + data.actions.shape[1], *settings.hidden, 2 * size + 2)
    networks = Networks(settings.members, sizes, generator, alike=False)
    model = Ensemble(
        networks, data, scale_of(changes, device), scale_of(data.rewards, device), odds
    )
    changes, rewards = model.change_scale(changes), model.reward_scale(data.rewards)

    steps = min(settings.steps, 1000 + 40 * len(data.rows) // settings.batch)
    plain = torch.arange(settings.batch + extra, device=device) < settings.batch
    for _ in descend(networks, settings.learning_rate, steps, "Learning a simulator"):
        rows = data.batch((settings.members, settings.batch), generator)
        if extra:  # terminals are too rare for a batch to show them otherwise
            picks = torch.randint(len(ends), (len(rows), extra), generator=generator, device=device)
            rows = torch.cat([rows, ends[picks]], dim=1)
        change, log_std, reward, logit = model.predict(data.states[rows], data.actions[rows])
        squares = (change - changes[rows]).square()
        # The deviation is fitted to the mean's errors, and does not reweight them.
        log_std = log_std.clamp(-6, 2)
        fit = squares + 0.01 * (squares.detach() * (-2 * log_std).exp() + 2 * log_std).clamp(max=50)
        loss = plain * (
            fit.mean(dim=2) * data.continues[rows]
            + (reward[..., 0] - rewards[rows]).square() / size
        )
        if extra:
            ending = functional.binary_cross_entropy_with_logits(
                logit[..., 0], data.terminals[rows], reduction="none"
            )
            loss = loss + ending / size
        loss.mean(dim=1).sum().backward()
    return model


@torch.no_grad()
def _roll_out(
    problem: Problem, model: Ensemble, candidates: Sequence[BoundPolicy]
) -> tuple[np.ndarray, np.ndarray]:
    """(member, candidate) returns, and each candidate's share of steps held at the log's range.

    All candidates meet the same first states and noise. An episode is not ended by a draw, but
    weighted by its chance of still running.
    """
    settings, data, generator = (
        problem.settings(ModelSettings, "model"),
        model.data,
        seeded(problem),
    )
    count = settings.rollouts or int(np.clip(32_000 // problem.horizon, 32, 512))
    firsts = np.resize(data.firsts, (settings.members, 1, count, data.firsts.shape[1]))
    states = data.state_scale(firsts).expand(-1, len(candidates), -1, -1)
    low, high = torch.cat([data.states, data.following]).aminmax(dim=0)
    margin = 0.005 * (high - low) + 0.02
    least, most = reward_range(problem.log)
    alive = states.new_ones(states.shape[:3])
    returns, lived, outside = states.new_zeros((3, *alive.shape))
    for _ in track(range(problem.horizon), "Simulating", problem.horizon):
        observations = data.state_scale.undo(states).transpose(0, 1).flatten(1, 2).numpy(force=True)
        if problem.log.integer_states:
            observations = observations.round().astype(np.int64)
        actions = torch.cat(
            [data.taken([c], o) for c, o in zip(candidates, observations, strict=True)]
        )
        actions = actions.unflatten(1, (settings.members, count)).transpose(0, 1)
        outputs = model.predict(states.flatten(1, 2), actions.flatten(1, 2))
        change, log_std, reward, logit = (each.unflatten(1, alive.shape[1:]) for each in outputs)
        noise = torch.randn(firsts.shape, generator=generator, device=generator.device)
        free = states + model.change_scale.undo(change + log_std.clamp(-6, 2).exp() * noise)
        states = free.clamp(low, high)
        returns += alive * model.reward_scale.undo(reward[..., 0]).clamp(least, most)
        lived += alive
        alive = alive * problem.options.gamma * torch.sigmoid(model.odds - logit[..., 0])
        outside += alive * ((free - states).abs() > margin).any(dim=3)
        if alive.max() < 1e-4:
            break
    left = outside.sum(dim=(0, 2)) / lived.sum(dim=(0, 2))
    return returns.double().mean(dim=2).numpy(force=True), left.numpy(force=True)


def _estimate(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    if is_tabular(problem.log):
        return solve(problem, candidates)
    model = problem.shared("ensemble", lambda: _train(problem))
    scores = []
    for start in range(0, len(candidates), CANDIDATES_AT_ONCE):
        chunk = candidates[start : start + CANDIDATES_AT_ONCE]
        returns, left = _roll_out(problem, model, chunk)
        members = len(returns)
        # The truth is taken for one more member, paired across candidates as the members are.
        rng = np.random.default_rng(problem.options.seed)
        mixes = rng.standard_normal((_DRAWS, members)) / np.sqrt(
            rng.chisquare(members - 1, (_DRAWS, 1))
        )
        reach = stdtrit(members - 1, (1 + LEVEL) / 2)
        for candidate, each, share in zip(chunk, returns.T, left, strict=True):
            value, unseen = float(each.mean()), behaviour_of(problem).unseen(candidate)
            errors = (each - value) * np.sqrt(1 + 1 / members)
            width = float(reach * errors.std(ddof=1))
            flags = flagged(
                unseen_actions=unseen > UNSEEN_SHARE,
                left_range=share > _LEFT_FLAG,
                broke_down=share > _LEFT_BREAK or not np.isfinite(value),
            )
            interval, draws = (
                (None, None) if flags else ((value - width, value + width), value + mixes @ errors)
            )
            details = {"unseen_share": unseen, "outside_share": float(share)}
            scores.append(Score(value, value, interval, draws, flags, details))
    return Scores(
        scores, ["Intervals are the ensemble's spread, which misses errors that it shares."]
    )


MODEL = estimator(_estimate, model=ModelSettings, behaviour=BehaviourSettings)
