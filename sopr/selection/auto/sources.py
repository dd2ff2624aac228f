"""Where `auto`'s opinions come from: a learned simulator, or on a table the counted model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import numpy as np

from sopr.estimators.bootstrap import make_bootstrap
from sopr.estimators.counts import count, is_tabular, table_of
from sopr.estimators.dynamics import restore_dynamics
from sopr.estimators.learn_dynamics import ModelSettings
from sopr.estimators.rollouts import Simulation, simulation_of
from sopr.estimators.tabular import Solution, backward_values
from sopr.logs.log import Log
from sopr.method import Options, Problem
from sopr.policies.bound import BoundPolicy
from sopr.settings import parse

type Estimate = tuple[float, float, float, float, np.ndarray]
"""One policy's value, support, spread, lasting share and errors."""

_BLOCKS = 64
_LONG_EPISODE = 1000


class Source(Protocol):
    """An estimator that says how far the log backs it."""

    @property
    def note(self) -> str:
        """What it is."""

    def estimates(self, policies: Sequence[BoundPolicy]) -> Iterator[Estimate]:
        """One for each policy."""

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """What `restore_source` needs."""


@dataclass(frozen=True, eq=False)
class Simulated:
    """Policies' episodes in the ensemble of `model`."""

    simulation: Simulation

    @property
    def note(self) -> str:
        """What it is."""
        return (
            f"The estimator is a learned simulator, over {self.simulation.horizon} steps at most."
        )

    def estimates(self, policies: Sequence[BoundPolicy]) -> Iterator[Estimate]:
        """No learned simulator is exact, so support stops short of 1."""
        for rollout in self.simulation(policies):
            members = rollout.returns.mean(axis=1)
            # Simulating more episodes than the log holds tells no more than those do.
            size, logged = rollout.returns.size, len(self.simulation.dynamics.firsts)
            errors = (rollout.returns - members[:, None]).ravel() / np.sqrt(
                size * min(size, logged)
            )
            blocks = np.bincount(np.arange(len(errors)) % _BLOCKS, errors, _BLOCKS)
            spread = float(members.std(ddof=1))
            yield rollout.trusted, 0.99 * rollout.support, spread, rollout.lasting, blocks

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The ensemble, and the size of its runs."""
        run = self.simulation
        return {"episodes": run.episodes, "horizon": run.horizon}, run.dynamics.arrays()


@dataclass(frozen=True, eq=False)
class Counted:
    """Policies' exact values in a tabular log's counted model."""

    problem: Problem

    @property
    def note(self) -> str:
        """What it is."""
        return (
            f"The estimator is fqe on the log's counts, over {self.problem.horizon} steps at most."
        )

    def estimates(self, policies: Sequence[BoundPolicy]) -> Iterator[Estimate]:
        """Support falls with actions that the log never took, and with few episodes."""
        problem, table = self.problem, table_of(self.problem)
        counts, episodes = problem.shared("counts", lambda: count(table)), len(problem.log.starts)
        blocks = make_bootstrap(episodes, problem.options.seed).blocks
        for chunk in table.chunks(policies, problem.horizon):
            wanted = table.probabilities(chunk)
            solution = Solution(table, counts, wanted, problem.horizon, problem.options.gamma)
            support = (1 - solution.unseen) ** 2 * episodes / (episodes + 1)
            for index, value in enumerate(backward_values(solution)):
                errors = np.bincount(blocks, solution.influence(index) / episodes)
                yield value, support[index], 0.0, solution.reached[-1, :, index].sum(), errors

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The horizon and the log."""
        return {"horizon": self.problem.horizon}, self.problem.log.arrays()


def open_ended(problem: Problem) -> bool:
    """Whether the horizon is a guess: none was given, and no logged episode met a time limit."""
    log = problem.log
    longest = log.ends[log.lengths == log.lengths.max()]
    return not problem.options.horizon and len(longest) == 1 and bool(log.terminals[longest[0]])


def long_enough(problem: Problem) -> Problem:
    """The problem, with a horizon in which the best label can be earned."""
    log, labels, options = problem.log, problem.labels, problem.options
    if not open_ended(problem) or options.gamma < 1 or labels is None or not labels.are_returns:
        return problem
    if (rate := np.quantile(log.returns() / log.lengths, 0.9)) <= 0:
        return problem
    most = max(_LONG_EPISODE, 2 * problem.horizon)
    horizon = int(np.clip(labels.values.max() / rate, problem.horizon, most))
    return replace(problem, options=replace(options, horizon=horizon))


def make_source(problem: Problem) -> Source:
    """The source that suits the log."""
    return Counted(problem) if is_tabular(problem.log) else Simulated(simulation_of(problem))


def restore_source(
    data: Mapping[str, Any], arrays: Mapping[str, np.ndarray], options: Options
) -> Source:
    """The source whose `state` this is."""
    options = parse(Options, asdict(options) | {"horizon": data["horizon"]})
    assert options.horizon is not None
    if "episodes" not in data:
        log = Log.from_arrays(arrays, source="the ranker's log")
        return Counted(Problem(log, options))
    dynamics = restore_dynamics(arrays, options.torch_device)
    episodes = parse(ModelSettings, {"rollouts": data["episodes"]}, "model").rollouts
    assert episodes is not None
    return Simulated(Simulation(dynamics, episodes, options.horizon, options.gamma, options.seed))
