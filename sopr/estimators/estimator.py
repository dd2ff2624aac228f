"""What makes a function of a problem and some candidates into a `Method`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sopr.logs.log import Log
from sopr.method import Method, Options, Problem, Scores
from sopr.policies.bound import BoundPolicy

type Estimate = Callable[[Problem, Sequence[BoundPolicy]], Scores]


@dataclass(frozen=True)
class Estimator:
    """An estimator's work depends on the candidates, so what it keeps and stores is the log."""

    estimate: Estimate
    problem: Problem

    def score(self, candidates: Sequence[BoundPolicy]) -> Scores:
        """Estimate each candidate's return."""
        scores = self.estimate(self.problem, candidates)
        gamma = self.problem.options.gamma if scores.gamma is None else scores.gamma
        return Scores(scores.each, [*self.notes, *scores.notes], gamma)

    @property
    def notes(self) -> Sequence[str]:
        """What a return is here, and what reading the log had to infer."""
        problem = self.problem
        source = "" if problem.options.horizon else ", the log's longest episode"
        return [f"Returns are over at most {problem.horizon} steps{source}.", *problem.log.notes]

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The settings and the log."""
        log = self.problem.log
        return {"tables": self.problem.tables, "discrete": log.discrete}, log.arrays()

    @property
    def held_out(self) -> np.ndarray:
        """It learns from no labels."""
        return np.empty((2, 0))

    @property
    def curves(self) -> Mapping[str, Sequence[tuple[int, float]]]:
        """Nothing is trained until there are candidates."""
        return {}


def _restore(
    estimate: Estimate, data: Mapping[str, Any], arrays: Mapping[str, np.ndarray], options: Options
) -> Estimator:
    log = Log.from_arrays(arrays, discrete=data["discrete"], source="the ranker's log")
    return Estimator(estimate, Problem(log, options, data["tables"]))


def estimator(estimate: Estimate, **tables: type) -> Method:
    """The method that runs `estimate`, which reads the settings in `tables`."""
    return Method(partial(Estimator, estimate), partial(_restore, estimate), tables)
