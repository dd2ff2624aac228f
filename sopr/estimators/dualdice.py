"""DualDICE (Nachum et al., 2019): weigh logged steps by ζ, the ratio of occupancies.

    min over ν, max over ζ of  E[(ν(s, a) − γ ν(s′, π(s′))) ζ − ζ² / 2] − (1 − γ) E[ν(s₀, π(s₀))]

A terminal leads to an absorbing state, which pays nothing and where ν = 0. Gradient steps on two
networks circle this saddle point without reaching it. So ν and ζ share one wide hidden layer that
stays as it was drawn, and the saddle point of their output layers is solved for exactly.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Annotated

import numpy as np
import torch
from jaxtyping import Float
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn import functional

from sopr.estimators.behaviour import UNSEEN_SHARE, BehaviourSettings, behaviour_of
from sopr.estimators.bootstrap import MIN_EPISODES
from sopr.estimators.counts import is_tabular
from sopr.estimators.estimator import estimator
from sopr.estimators.networks import join, transitions_of
from sopr.estimators.returns import out_of_range, span
from sopr.estimators.tabular import Solution, solve
from sopr.method import Problem, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy
from sopr.progress import track

_TABLE_RIDGE = 1e-8
_MAX_ROWS = 100_000
_BLOCK = 2048


@dataclass(frozen=True)
class DiceSettings:
    """The `[dualdice]` table."""

    features: Annotated[int, Field(gt=0, le=8192)] = 512
    """Random ReLU features of a standardised (state, action) pair."""
    ridge: PositiveFloat = 1e-4
    """What is added to the diagonal of the features' second moments."""
    span: Annotated[float, Field(ge=2)] = 200
    """γ inside is at most 1 − 1 / span."""


def saddle_point(
    gram: Float[Tensor, "feature feature"],
    onward: Float[Tensor, "feature feature"],
    start: Float[Tensor, " feature"],
    gamma: float,
) -> Float[Tensor, " feature"]:
    """The w of ζ = φᵀw, from E[φ φᵀ], E[φ′ φᵀ] and E[φ₀].

    For ν linear in φ, the minimum is finite only if E[ζ (φ − γ φ′)] = (1 − γ) E[φ₀].
    """
    weights: Tensor = torch.linalg.solve_ex(gram - gamma * onward, (1 - gamma) * start).result
    return weights


def _on_a_table(solution: Solution) -> np.ndarray:
    """On a table, the saddle point is ζ = dπ / dD. Indexing dπ by time lets γ be 1."""
    counts = solution.counts
    logged = (counts.visits / counts.visits.sum())[..., None]
    weights = logged * solution.pair_occupancy / (logged + _TABLE_RIDGE)
    rate = (weights * counts.rewards[..., None]).sum(axis=(0, 1)) / weights.sum(axis=(0, 1))
    return np.asarray(rate * solution.pair_occupancy.sum(axis=(0, 1)))


def _weighted_means(
    problem: Problem, candidates: Sequence[BoundPolicy], gamma: float
) -> Iterator[tuple[float, float, float]]:
    """For each candidate: the reward and the chance of ending under ζ, and ζ's effective steps."""
    settings = problem.settings(DiceSettings, "dualdice")
    data, generator = transitions_of(problem), torch.Generator().manual_seed(problem.options.seed)
    size = data.states.shape[1] + data.actions.shape[1]
    # Drawn on the CPU, so that every device has the same features.
    layer = torch.randn(settings.features, size + 1, generator=generator).to(data.states.device)
    # The last feature is the constant 1.
    weight = functional.pad(layer[:, 1:] / size**0.5, (0, 0, 0, 1))
    bias = functional.pad(layer[:, 0], (0, 1), value=1)

    def features(states: Tensor, actions: Tensor) -> Tensor:
        return functional.linear(join(states, actions), weight, bias).relu_()

    known = (data.continues + data.terminals).nonzero().flatten()
    known = known[:: 1 + len(known) // _MAX_ROWS]
    gram = weight.new_zeros(len(weight), len(weight), dtype=torch.float64)
    outcomes = gram[:2].clone()
    # Each block's product is in single precision, and their sum in double.
    for rows in known.split(_BLOCK):
        now = features(data.states[rows], data.actions[rows])
        gram += now.T @ now / max(len(known), 1)
        paid = torch.stack([data.rewards[rows], data.terminals[rows]])
        outcomes += paid @ now / max(len(known), 1)
    # The constant feature has no ridge, so ζ keeps the total mass that it must have.
    ridged = gram + settings.ridge * functional.pad(torch.ones(len(layer)), (0, 1)).diag().to(gram)
    continuing = known[data.continues[known] > 0]

    for chunk in track(
        chunks := list(batched(candidates, 8, strict=False)), "Solving", len(chunks)
    ):
        onward = gram.new_zeros(len(chunk), *gram.shape)
        for rows in continuing.split(_BLOCK) if len(continuing) else ():
            now = features(data.states[rows], data.actions[rows]) / len(known)
            following = problem.log.following(data.rows[rows.numpy(force=True)])
            for total, actions in zip(onward, data.taken(chunk, following), strict=True):
                total += features(data.following[rows], actions).T @ now
        starts = features(data.state_scale(data.firsts), data.taken(chunk, data.firsts))
        for total, start in zip(onward, starts.mean(dim=1).double(), strict=True):
            weights = saddle_point(ridged, total, start, gamma)
            mass = gram[-1] @ weights
            reward, hazard = outcomes @ weights / mass
            effective = len(known) * mass**2 / (weights @ gram @ weights)
            yield reward.item(), hazard.clamp(0, 1).item(), effective.item()


def _estimate(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    if is_tabular(problem.log):
        return solve(problem, candidates, _on_a_table)
    # The discount whose endless sum counts as many steps as the user's return does.
    counted = span(problem.options.gamma, problem.horizon)
    gamma = 1 - 1 / min(counted, problem.settings(DiceSettings, "dualdice").span)
    scores = []
    means = _weighted_means(problem, candidates, gamma)
    for candidate, (reward, hazard, effective) in zip(candidates, means, strict=True):
        value = reward * span(problem.options.gamma * (1 - hazard), problem.horizon)
        unseen = behaviour_of(problem).unseen(candidate)
        impossible = out_of_range(problem, value)
        flags = flagged(
            low_ess=effective < MIN_EPISODES,
            unseen_actions=unseen > UNSEEN_SHARE,
            out_of_range=impossible,
            broke_down=not np.isfinite(value) or (impossible and effective < MIN_EPISODES),
        )
        details = {"unseen_share": unseen, "effective_sample_size": effective}
        scores.append(Score(value, value, flags=flags, details=details))
    note = (
        f"Occupancies were fitted with γ = {gamma:.4g}; a value is their mean reward times the "
        "steps that their rate of termination leaves."
    )
    return Scores(scores, [note], gamma)


DUALDICE = estimator(_estimate, dualdice=DiceSettings, behaviour=BehaviourSettings)
