"""Fitted Q evaluation (Le, Voloshin and Yue, 2019).

Q(s, a, h) is the return of the next h steps, fitted to r + γ Q′(s′, π(s′), h − 1). It is learnt as
a reward rate, f(s, a, h) = Q / Σ γᵗ, which keeps the network's output near 1 for every h.
"""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from sopr.estimators.behaviour import UNSEEN_SHARE, BehaviourSettings, behaviour_of
from sopr.estimators.counts import is_tabular
from sopr.estimators.estimator import estimator
from sopr.estimators.networks import (
    CANDIDATES_AT_ONCE,
    Networks,
    Transitions,
    descend,
    join,
    seeded,
    transitions_of,
)
from sopr.estimators.returns import reward_range, span
from sopr.estimators.tabular import solve
from sopr.method import Problem, Score, Scores, flagged
from sopr.policies.bound import BoundPolicy


@dataclass(frozen=True)
class FqeSettings:
    """The `[fqe]` table, for `fqe`, `dr` and `wdr`."""

    steps: PositiveInt | None = None
    """Gradient steps. Unset: 1,000, and 25 more for each step that counts in a return."""
    hidden: tuple[PositiveInt, ...] = (256, 256)
    """The hidden layers."""
    batch: PositiveInt = 256
    """Steps in a batch."""
    learning_rate: PositiveFloat = 1e-3
    """Adam's learning rate, which falls to 0 over the second half."""
    tau: Annotated[float, Field(gt=0, le=1)] | None = None
    """The target network's rate. Unset: enough to carry rewards across a return four times."""
    span: Annotated[float, Field(ge=2)] = 200
    """If more steps than this count in a return, γ = 1 − 1 / span is used inside."""
    parameters: Literal["pair", "state"] = "pair"
    """On a tabular log: one parameter for each (state, action), or for each state."""


@dataclass(frozen=True, eq=False)
class Clock:
    """The discount that Q is fitted with, and how its values become the user's returns.

    Attributes:
        stretch: the logged episodes' Σ γᵗ under the user's γ, over that under this one.
        centre, unit: f is in rewards less `centre`, divided by `unit`.
    """

    gamma: float
    horizon: int
    stretch: float
    centre: float
    unit: float

    def spans(self, remaining: Tensor) -> Tensor:
        """Σ γᵗ over each number of remaining steps."""
        return remaining if self.gamma == 1 else (1 - self.gamma**remaining) / (1 - self.gamma)

    def feature(self, remaining: Tensor) -> Tensor:
        """The remaining steps as a network input, in [−1, 1]."""
        return (2 * self.spans(remaining) / span(self.gamma, self.horizon) - 1)[..., None]

    def notes(self, problem: Problem) -> list[str]:
        """What a reader must know, if the discount is not the one asked for."""
        if self.gamma == problem.options.gamma:
            return []
        return [
            f"Q was fitted with γ = {self.gamma:g}, and values were multiplied by "
            f"{self.stretch:.3g} to suit the logged episodes' lengths: trust their order more."
        ]


def _clock(problem: Problem, settings: FqeSettings, data: Transitions) -> Clock:
    asked, horizon, log = problem.options.gamma, problem.horizon, problem.log
    gamma = asked if span(asked, horizon) <= settings.span else 1 - 1 / settings.span
    # An episode that was cut would have gone on.
    lengths = np.where(log.terminals[log.ends], log.lengths.clip(max=horizon), horizon)
    each, counts = np.unique(lengths, return_counts=True)
    wanted, fitted = (counts @ [span(g, int(length)) for length in each] for g in (asked, gamma))
    # Shifting rewards would change what a terminal is worth.
    centre = 0.0 if log.terminals.any() else data.rewards.mean().item()
    unit = (data.rewards - centre).square().mean().sqrt().item()
    return Clock(gamma, horizon, float(wanted / fitted), centre, unit or 1.0)


@dataclass(frozen=True, eq=False)
class FittedQ:
    """One candidate's Q, at the clock's discount, and how its training went."""

    networks: Networks
    index: int
    data: Transitions
    clock: Clock
    value: float
    flags: tuple[str, ...]

    @torch.no_grad()
    def __call__(
        self, observations: np.ndarray, actions: np.ndarray, remaining: np.ndarray
    ) -> np.ndarray:
        """Q for actions in the log's form."""
        data, clock = self.data, self.clock
        steps = torch.tensor(remaining).to(data.rewards)
        inputs = join(data.state_scale(observations), data.logged(actions), clock.feature(steps))
        rates = self.networks(inputs[None], slice(self.index, self.index + 1)).flatten()
        values: Tensor = (rates * clock.unit + clock.centre) * clock.spans(steps)
        return values.numpy(force=True)


def _fit(problem: Problem, candidates: Sequence[BoundPolicy]) -> list[FittedQ]:
    settings = problem.settings(FqeSettings, "fqe")
    data, generator = transitions_of(problem), seeded(problem)
    clock = _clock(problem, settings, data)
    counted = span(clock.gamma, clock.horizon)
    steps = settings.steps or round(1000 + 25 * counted)
    tau = settings.tau or min(1, max(0.005, 4 * (counted + 5) / steps))
    low, high = ((bound - clock.centre) / clock.unit for bound in reward_range(problem.log))
    rewards = (data.rewards - clock.centre) / clock.unit
    known = (data.continues + data.terminals) > 0
    # Each row's actions lie together, so that a batch is a few long reads.
    next_actions = data.taken(candidates, problem.log.following(data.rows)).swapaxes(0, 1)
    next_actions = next_actions.contiguous()
    whole = clock.feature(rewards.new_tensor(clock.horizon))
    firsts = join(data.state_scale(data.firsts), data.taken(candidates, data.firsts), whole)

    sizes = (firsts.shape[2], *settings.hidden, 1)
    online = Networks(len(candidates), sizes, generator, alike=True)
    target = deepcopy(online).requires_grad_(False)
    followers: list[Tensor] = list(target.parameters())
    leaders: list[Tensor] = list(online.parameters())
    overshoot, earlier = rewards.new_zeros(2, len(candidates))

    def loss() -> Tensor:
        rows = data.batch(settings.batch, generator)
        # Any step can stand for any time. One whose next state is unknown stands for the last.
        draws = torch.rand(settings.batch, generator=generator, device=generator.device)
        remaining = (draws * clock.horizon * known[rows]).floor() + 1
        with torch.no_grad():
            taken = next_actions.index_select(0, rows).swapaxes(0, 1)
            onward = join(data.following[rows], taken, clock.feature(remaining - 1))
            rates = target(onward).squeeze(2)
            allowed = rates.clamp(low, high)
            # Q is never fitted after a terminal or at the horizon, so it may be anything there.
            used = data.continues[rows] * (remaining > 1)
            overshoot.lerp_((used * (rates - allowed).abs()).mean(dim=1), 0.02)
            later = clock.gamma * data.continues[rows] * clock.spans(remaining - 1) * allowed
            wanted = (rewards[rows] + later) / clock.spans(remaining)
            torch._foreach_lerp_(followers, leaders, tau)
        inputs = join(data.states[rows], data.actions[rows], clock.feature(remaining))
        # An error in f grows with h on its way to the value, so long returns weigh more.
        weight = clock.spans(remaining) / counted
        errors = online(inputs[None]).squeeze(2) - wanted
        return torch.mean(weight * errors.square(), dim=1).sum()

    for step in descend(online, loss, generator, settings.learning_rate, steps, "Fitting Q"):
        if step == steps * 3 // 4:
            earlier = target(firsts).mean(dim=(1, 2))
    with torch.no_grad():
        rates = online(firsts).clamp(low, high).mean(dim=(1, 2))
    # Clipping holds a diverging Q at a bound, which hardly any logged reward may come near.
    slack = 0.01 * (high - low)
    least, most = (rewards.kthvalue(max(1, round(q * len(rewards)))).values for q in (0.01, 0.99))
    if problem.log.terminals.any():
        least, most = least.clamp(max=0), most.clamp(min=0)
    pinned = (rates > max(most + slack, high - slack)) | (rates < min(least - slack, low + slack))
    diverged = pinned | ~(overshoot <= 0.05 * max(high - low, 1))
    return [
        FittedQ(
            online,
            index,
            data,
            clock,
            (rates[index].item() * clock.unit + clock.centre) * counted,
            flagged(
                unsettled=abs(rates[index] - earlier[index]) > 0.2,
                diverged=diverged[index],
                broke_down=diverged[index],
            ),
        )
        for index in range(len(candidates))
    ]


def fitted_q(problem: Problem, candidates: Sequence[BoundPolicy]) -> list[FittedQ]:
    """Each candidate's Q, trained once for all the methods that use it."""
    starts = range(0, len(candidates), CANDIDATES_AT_ONCE)
    return problem.shared(
        "q",
        lambda: [q for i in starts for q in _fit(problem, candidates[i : i + CANDIDATES_AT_ONCE])],
        tuple(candidates),
    )


def _estimate(problem: Problem, candidates: Sequence[BoundPolicy]) -> Scores:
    if is_tabular(problem.log):
        return solve(
            problem, candidates, by_state=problem.settings(FqeSettings, "fqe").parameters == "state"
        )
    fits, scores = fitted_q(problem, candidates), []
    clock = fits[0].clock
    for candidate, q in zip(candidates, fits, strict=True):
        value, unseen = q.value * clock.stretch, behaviour_of(problem).unseen(candidate)
        flags = (*flagged(unseen_actions=unseen > UNSEEN_SHARE), *q.flags)
        scores.append(Score(value, value, flags=flags, details={"unseen_share": unseen}))
    return Scores(scores, clock.notes(problem), clock.gamma)


FQE = estimator(_estimate, fqe=FqeSettings, behaviour=BehaviourSettings)
