"""DualDICE (Nachum et al., 2019): weigh logged steps by ζ, the ratio of occupancies.

    min over ν, max over ζ of  E[(ν(s, a) − γ ν(s′, π(s′))) ζ − ζ² / 2] − (1 − γ) E[ν(s₀, π(s₀))]

A terminal leads to an absorbing state, which pays nothing and where ν = 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from sopr.estimators.behaviour import UNSEEN_SHARE, BehaviourSettings, behaviour_of
from sopr.estimators.bootstrap import MIN_EPISODES
from sopr.estimators.counts import is_tabular
from sopr.estimators.estimator import estimator
from sopr.estimators.networks import CANDIDATES_AT_ONCE, Networks, join, seeded, transitions_of
from sopr.estimators.returns import span
from sopr.estimators.tabular import Solution, solve
from sopr.method import Problem, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy
from sopr.progress import track

_RIDGE = 1e-8


@dataclass(frozen=True)
class DiceSettings:
    """The `[dualdice]` table. Both networks are trained by Adam with β = (0, 0.99)."""

    steps: PositiveInt = 3000
    """Gradient steps."""
    hidden: tuple[PositiveInt, ...] = (256, 256)
    """The hidden layers of ν and of ζ."""
    batch: PositiveInt = 256
    """Steps in a batch."""
    nu_learning_rate: PositiveFloat = 1e-4
    """The learning rate of ν."""
    zeta_learning_rate: PositiveFloat = 1e-3
    """The learning rate of ζ."""
    span: Annotated[float, Field(ge=2)] = 200
    """γ inside is at most 1 − 1 / span."""


def _closed_form(solution: Solution) -> np.ndarray:
    """On a table, the saddle point is ζ = dπ / dD. Indexing dπ by time lets γ be 1."""
    counts = solution.counts
    logged = (counts.visits / counts.visits.sum())[..., None]
    weights = logged * solution.pair_occupancy / (logged + _RIDGE)
    rate = (weights * counts.rewards[..., None]).sum(axis=(0, 1)) / weights.sum(axis=(0, 1))
    return np.asarray(rate * solution.pair_occupancy.sum(axis=(0, 1)))


def _inner_gamma(problem: Problem) -> float:
    """The discount whose endless sum counts as many steps as the user's return does."""
    counted = span(problem.options.gamma, problem.horizon)
    return 1 - 1 / min(counted, problem.settings(DiceSettings, "dualdice").span)


def _fit(problem: Problem, candidates: Sequence[BoundPolicy]) -> Tensor:
    """(5, candidate): means over the last third of training of ζ, ζ r, ζ terminal, ζ² and 1."""
    settings, gamma = problem.settings(DiceSettings, "dualdice"), _inner_gamma(problem)
    data, generator = transitions_of(problem), seeded(problem)
    next_actions = data.taken(candidates, problem.log.following(data.rows))
    firsts = join(data.state_scale(data.firsts), data.taken(candidates, data.firsts))
    known = data.continues + data.terminals
    sizes = (firsts.shape[2], *settings.hidden, 1)
    nu, zeta = (Networks(len(candidates), sizes, generator, alike=True) for _ in range(2))
    groups = [
        {"params": nu.parameters(), "lr": settings.nu_learning_rate},
        {"params": zeta.parameters(), "lr": settings.zeta_learning_rate, "maximize": True},
    ]
    optimiser = torch.optim.Adam(groups, betas=(0.0, 0.99), fused=True)
    size, few = settings.batch, max(1, settings.batch // 4)
    totals = firsts.new_zeros(5, len(candidates))
    for step in track(range(settings.steps), "Fitting occupancy ratios", settings.steps):
        rows = data.batch(size, generator)
        starts = torch.randint(
            firsts.shape[1], (few,), generator=generator, device=generator.device
        )
        pairs = join(data.states[rows], data.actions[rows])[None]
        onward = join(data.following[rows], next_actions[:, rows])
        inputs = torch.cat([pairs.expand_as(onward), onward, firsts[:, starts]], dim=1)
        now, later, first = nu(inputs).squeeze(2).split([size, size, few], dim=1)
        ratios = (1 + zeta(pairs).squeeze(2)) * known[rows]
        residuals = now - gamma * data.continues[rows] * later
        gains = (residuals * ratios - ratios.square() / 2).mean(dim=1)
        optimiser.zero_grad()
        (gains - (1 - gamma) * first.mean(dim=1)).sum().backward()
        optimiser.step()
        if step >= settings.steps * 2 // 3:
            kept = ratios.detach()
            terms = (kept, kept * data.rewards[rows], kept * data.terminals[rows], kept.square())
            totals += torch.stack([*terms, torch.ones_like(kept)]).mean(dim=2)
    return totals


def _estimate(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    if is_tabular(problem.log):
        return solve(problem, candidates, _closed_form)
    starts = range(0, len(candidates), CANDIDATES_AT_ONCE)
    totals = torch.cat([_fit(problem, candidates[i : i + CANDIDATES_AT_ONCE]) for i in starts], 1)
    mass, paid, ended, squares, count = totals.double()
    rates, hazards, sizes = (
        paid / mass,
        ended / mass,
        len(problem.log) * mass**2 / (squares * count),
    )
    scores = []
    for candidate, rate, hazard, size in zip(candidates, rates, hazards, sizes, strict=True):
        value = rate.item() * span(
            problem.options.gamma * (1 - hazard.clamp(0, 1).item()), problem.horizon
        )
        unseen = behaviour_of(problem).unseen(candidate)
        flags = flagged(
            low_ess=size < MIN_EPISODES,
            unseen_actions=unseen > UNSEEN_SHARE,
            diverged=not np.isfinite(value),
            broke_down=not np.isfinite(value),
        )
        details = {"unseen_share": unseen, "effective_sample_size": size.item()}
        scores.append(Score(value, value, flags=flags, details=details))
    gamma = _inner_gamma(problem)
    note = (
        f"Occupancies were fitted with γ = {gamma:.4g}; a value is their mean reward times the "
        "steps that their rate of termination leaves."
    )
    return Scores(scores, [note], gamma)


DUALDICE = estimator(_estimate, dualdice=DiceSettings, behaviour=BehaviourSettings)
