"""The tabular "which method, when" study: estimators' squared errors against exact values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveInt

from sopr.envs.tasks import TASKS
from sopr.errors import unknown
from sopr.experiments.metrics import mean_interval
from sopr.method import Options, Problem
from sopr.parallel import spread
from sopr.policies.bound import bind
from sopr.policies.tabular import TabularPolicy
from sopr.selection.methods import METHODS, find_method
from sopr.settings import Several

type Probability = Annotated[float, Field(ge=0, le=1)]

AXES = ("slip", "delta", "horizon")
LINEAR = ("fqe-linear", "dr-linear")
"""`fqe` and `dr` with one parameter a state."""
_ESTIMATORS = ("is", "wis", "pdis", "wpdis", "fqe", "dr", "wdr", "model", "dualdice")


@dataclass(frozen=True)
class StudySettings:
    """The `[study]` table. Every combination of task, slip, delta and horizon is measured."""

    tasks: Several[str] = ("chain", "mixing")
    """The tasks."""
    slip: Several[Probability] = (0.2,)
    """ε, the chance of slipping."""
    delta: Several[Probability] = (0.45,)
    """δ: the candidate is [δ, 1 − δ] in every state, and the log's policy [0.5, 0.5]."""
    horizon: Several[Annotated[int, Field(gt=0, le=10_000)]] = (10,)
    """Steps in an episode."""
    episodes: Annotated[int, Field(ge=2, le=1_000_000)] = 100
    """Episodes in a log."""
    repeats: PositiveInt = 50
    """Logs for each combination."""
    methods: Several[str] = (*_ESTIMATORS, *LINEAR)
    """Estimators, and `fqe-linear` and `dr-linear`."""

    def __post_init__(self) -> None:
        for task in self.tasks:
            if task not in TASKS:
                raise unknown("task", task, TASKS)
        for name in self.methods:
            if name not in LINEAR and (
                name not in METHODS or find_method(name).labels != "ignored"
            ):
                raise unknown("estimator", name, (*_ESTIMATORS, *LINEAR))


@dataclass(frozen=True, eq=False)
class Study:
    """Squared errors of shape (repeat, task, slip, delta, horizon, method), and exact values."""

    name: str
    settings: StudySettings
    errors: np.ndarray
    truths: np.ndarray

    @property
    def varied(self) -> Sequence[str]:
        """The axes that have more than one value."""
        return [axis for axis in AXES if len(getattr(self.settings, axis)) > 1]

    @cached_property
    def mse(self) -> np.ndarray:
        """(3, task, slip, delta, horizon, method): the mean squared error and its 90% interval."""
        return mean_interval(self.errors)

    def to_dict(self) -> dict[str, Any]:
        """One record for each combination and method."""
        s, mse = self.settings, self.mse
        axes = {"task": s.tasks, **{axis: getattr(s, axis) for axis in AXES}, "method": s.methods}
        cells = [
            {name: values[i] for (name, values), i in zip(axes.items(), index, strict=True)}
            | {"value": float(self.truths[index[:-1]])}
            | dict(zip(("mse", "low", "high"), mse[:, *index].tolist(), strict=True))
            for index in np.ndindex(mse.shape[1:])
        ]
        return {"name": self.name, "episodes": s.episodes, "repeats": s.repeats, "cells": cells}


def run_study(name: str, settings: StudySettings, options: Options) -> Study:
    """Measure every combination. All deltas and methods are measured on the same logs."""
    cells = list(product(settings.tasks, settings.slip, settings.horizon))
    measured = spread(partial(_cell, settings, options), cells, name, len(cells))
    errors, truths = zip(*measured, strict=True)
    shape = (len(settings.tasks), len(settings.slip), len(settings.horizon))
    return Study(
        name,
        settings,
        np.reshape(errors, (*shape, *errors[0].shape)).transpose(3, 0, 1, 4, 2, 5),
        np.reshape(truths, (*shape, -1)).transpose(0, 1, 3, 2),
    )


def _cell(
    settings: StudySettings, options: Options, cell: tuple[str, float, int]
) -> tuple[np.ndarray, np.ndarray]:
    """(repeat, delta, method) squared errors, and (delta,) exact values."""
    task, slip, horizon = cell
    mdp = TASKS[task](slip)
    behaviour, *targets = (
        np.tile([d, 1 - d], (len(mdp.initial), 1)) for d in (0.5, *settings.delta)
    )
    truths = np.array([mdp.value(target, horizon, options.gamma) for target in targets])
    estimates = []
    for seed in np.random.SeedSequence(options.seed).generate_state(settings.repeats):
        log = mdp.sample(behaviour, settings.episodes, horizon, int(seed))
        exact = Problem(log, Options(int(seed), options.gamma), intervals=False)
        linear = Problem(log, exact.options, {"fqe": {"parameters": "state"}}, intervals=False)
        candidates = bind([TabularPolicy(target) for target in targets], log.spaces)
        results = (
            find_method(name.removesuffix("-linear"))
            .fit(linear if name in LINEAR else exact)
            .score(candidates)
            for name in settings.methods
        )
        estimates.append([[score.score for score in result.each] for result in results])
    # With no weight left at all, a weighted estimate is taken as 0, as is usual.
    return (np.nan_to_num(estimates).transpose(0, 2, 1) - truths[:, None]) ** 2, truths
