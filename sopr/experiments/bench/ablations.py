"""`auto` with one of its parts taken away, to show what that part adds."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from sopr.estimators.estimator import estimator
from sopr.method import Problem, Score, Scores
from sopr.policies.bound import BoundPolicy
from sopr.selection.auto.belief import believe
from sopr.selection.auto.opinions import Opinions
from sopr.selection.auto.scorer import AUTO, fit


def _without_labels(known: Opinions, new: Opinions) -> tuple[Opinions, Opinions]:
    return known[:0], new


def _without_support(known: Opinions, new: Opinions) -> tuple[Opinions, Opinions]:
    """Every policy is trusted as far as the labelled ones are on average."""
    known, new = (replace(x, support=np.full(len(x), known.support.mean())) for x in (known, new))
    return known, new


def _without_estimator(known: Opinions, new: Opinions) -> tuple[Opinions, Opinions]:
    known, new = (
        Opinions(0 * x.value, 0 * x.support, 0 * x.spread, x.lasting, 0 * x.errors, x.actions)
        for x in (known, new)
    )
    return known, new


def _estimate(
    change: Callable[[Opinions, Opinions], tuple[Opinions, Opinions]],
    problem: Problem,
    candidates: Sequence[BoundPolicy],
) -> Scores:
    scorer = fit(problem)
    assert scorer.known is not None
    known, new = change(scorer.known, scorer.opinions(candidates))
    reach, labels = float(scorer.yardsticks.reach[0]), scorer.labels[:, : len(known)]
    values, _, _ = believe(scorer.settings, reach, known, *labels).forecast(new)
    return Scores([Score(value, value) for value in values.tolist()])


NO_LABELS, NO_SUPPORT, NO_ESTIMATOR = (
    replace(estimator(partial(_estimate, change), **AUTO.tables), labels="needed")
    for change in (_without_labels, _without_support, _without_estimator)
)
