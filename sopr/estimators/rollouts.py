"""Running policies in an ensemble of learned simulators, and noting how far the log backs that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from sopr.estimators.dynamics import Dynamics
from sopr.estimators.learn_dynamics import ModelSettings, dynamics_of
from sopr.method import Problem
from sopr.parallel import threaded
from sopr.policies.bound import BoundPolicy
from sopr.policies.network import NetworkPolicy
from sopr.policies.together import together
from sopr.progress import progress

_ROWS_AT_ONCE = 256
_LEAST_USUAL = 0.05
_LOST_AT = 2.0
"""An episode has lost the log when its steps' squared disagreements add up to about this."""


@dataclass(frozen=True, eq=False)
class Rollout:
    """One policy's simulated episodes.

    Attributes:
        returns: (member, episode).
        trusted: the mean return, if every step paid as those do on which the members agree.
        support: the share of steps that come before the episode has lost the log.
        outside: the share of steps that leave the range of the logged states.
        lasting: the share of episodes that are still running at the horizon.
    """

    returns: np.ndarray
    trusted: float
    support: float
    outside: float
    lasting: float


@dataclass(frozen=True, eq=False)
class Simulation:
    """All policies meet the same first states and noise, so none's result depends on the others."""

    dynamics: Dynamics
    episodes: int
    horizon: int
    gamma: float
    seed: int
    _done: WeakKeyDictionary[BoundPolicy, Rollout] = field(
        default_factory=WeakKeyDictionary, init=False
    )

    def __call__(self, policies: Sequence[BoundPolicy]) -> list[Rollout]:
        """Each policy's episodes, simulated once."""
        new = [policy for policy in policies if policy not in self._done]
        # A user's function may not be safe to call from several threads.
        ours = all(isinstance(each.policy, NetworkPolicy) for each in new)
        on_gpu = self.dynamics.firsts.is_cuda
        share = -(-len(new) // (torch.get_num_threads() if ours and not on_gpu else 1))
        most = _ROWS_AT_ONCE * (16 if on_gpu else 1) // self.episodes
        chunks = list(batched(new, max(1, min(most, share)), strict=False))
        with progress("Simulating", len(chunks) * self.horizon) as advance:
            run = partial(self._run, advance)
            results = threaded(run, chunks) if ours else [threaded(run, [c])[0] for c in chunks]
        for chunk, rollouts in zip(chunks, results, strict=True):
            self._done.update(zip(chunk, rollouts, strict=True))
        return [self._done[policy] for policy in policies]

    @torch.inference_mode()
    def _run(
        self, advance: Callable[[int], None], policies: Sequence[BoundPolicy]
    ) -> list[Rollout]:
        """An episode is not ended by a draw, but weighted by its chance of still running."""
        model, members = self.dynamics, len(self.dynamics.networks.weights[0])
        state_scale, action_scale, outcome_scale = model.scale()
        generator = torch.Generator(model.firsts.device).manual_seed(self.seed)
        firsts = model.firsts[torch.arange(members * self.episodes) % len(model.firsts)]
        states = state_scale(firsts).view(members, 1, self.episodes, -1)
        states = states.expand(-1, len(policies), -1, -1)
        low, high = model.bounds[:, :-1]
        if model.firsts.is_floating_point():  # a numbered state past the range would mean nothing
            low, high = low - 0.02 * (high - low) - 0.02, high + 0.02 * (high - low) + 0.02
        usual, every = model.usual.clamp(min=_LEAST_USUAL), 1 + self.horizon // 300
        alive, lost = states.new_ones(states.shape[:3]), states.new_zeros(states.shape[:3])
        totals = alive.new_zeros(6, *alive.shape)
        places, act = torch.arange(len(policies), device=alive.device), together(policies)
        for step in range(self.horizon):
            observations = state_scale.undo(states).transpose(0, 1).flatten(1, 2)
            if not model.firsts.is_floating_point():
                observations = observations.round().long()
            actions = action_scale(act(observations.numpy(force=True)))
            actions = actions.unflatten(1, (members, -1)).transpose(0, 1)
            inputs = torch.cat([states, actions], dim=3).flatten(1, 2)
            guess = model.predict(inputs)
            if step % every == 0:
                apart = model.disagreement(inputs, guess.outcome, step // every).view_as(alive)
                apart = apart.nan_to_num(1e6, 1e6)
            outcome, log_std = (x.view(*alive.shape, -1) for x in guess[:2])
            shape = (members, 1, *outcome.shape[2:])
            noise = torch.randn(shape, generator=generator, device=generator.device)
            noise = noise * model.noise[0] * log_std.exp().minimum(model.noise[1])
            change = outcome_scale.undo(outcome + noise @ model.colour)[..., :-1].nan_to_num()
            reward = outcome_scale.undo(outcome)[..., -1].nan_to_num().clamp(*model.bounds[:, -1])
            free = states + change
            states = free.clamp(low, high)
            lost = lost + apart.square() / _LOST_AT
            trust = (usual / apart).square().clamp(max=1)
            ends = ((free < model.walls[0]) | (free > model.walls[1])).any(dim=3)
            going = torch.sigmoid(model.odds - guess.logit.view_as(alive).nan_to_num()) * ~ends
            outside = going * (free != states).any(dim=3)
            terms = (torch.ones_like(alive), reward, trust, trust * reward, (-lost).exp(), outside)
            totals.index_add_(2, places, alive * torch.stack(terms))
            alive = alive * self.gamma * going
            alive = alive * (alive > 1e-6)
            advance(1)
            if (step + 1) % (5 * every) == 0 and not (kept := alive.amax(dim=(0, 2)) > 0).all():
                if not kept.any():
                    advance(self.horizon - step - 1)
                    break
                places, states, alive, lost = (
                    places[kept],
                    *(x[:, kept] for x in (states, alive, lost)),
                )
                act = together([policies[place] for place in places.tolist()])
        lasting = alive.new_zeros(len(policies)).index_add_(0, places, alive.mean(dim=(0, 2)))
        return list(map(_rollout, totals.permute(2, 0, 1, 3), lasting.tolist(), strict=True))


def _rollout(totals: Tensor, lasting: float) -> Rollout:
    each = np.ascontiguousarray(totals.numpy(force=True), np.float64)
    steps, _, trust, trusted, support, outside = each.mean(axis=(1, 2)).tolist()
    trusted *= steps / max(trust, 1e-300)
    return Rollout(each[1], trusted, support / steps, outside / steps, lasting)


def simulation_of(problem: Problem) -> Simulation:
    """The problem's simulation, which keeps what it has run."""

    def make() -> Simulation:
        episodes = problem.settings(ModelSettings, "model").rollouts
        episodes = episodes or 16 * int(np.clip(1000 // problem.horizon, 1, 64))
        options = problem.options
        dynamics, _ = dynamics_of(problem)
        return Simulation(dynamics, episodes, problem.horizon, options.gamma, options.seed)

    return problem.shared(f"simulation of {problem.horizon} steps", make)
