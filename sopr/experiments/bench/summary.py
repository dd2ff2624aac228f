"""From cells to metrics, laid out as method × task × seed and averaged with intervals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sopr.experiments.bench.cells import Cell
from sopr.experiments.bench.run import Results
from sopr.experiments.bench.tasks import Task
from sopr.experiments.metrics import assess_entries, ceiling, places, stratified_mean
from sopr.policies.labels import Labels
from sopr.selection.ranking import Entry
from sopr.supervised.calibration import spread_forecast

_FAILED = {"spearman": -1.0, "regret@1": 1.0, "regret@3": 1.0}


def _value_metrics(entries: Sequence[Entry], truths: np.ndarray, usual: float) -> dict[str, float]:
    """Errors are shares of the true returns' range, and widths are shares of `usual`."""
    value, low, high = np.array([(e.value, e.low, e.high) for e in entries], float).T
    flagged = np.array([bool(entry.flags) for entry in entries])
    errors = abs(value - truths) / (np.ptp(truths) or 1)
    covered = (low <= truths) & (truths <= high)
    each = {
        "value_error": errors,
        "flagged_error": errors[flagged],
        "unflagged_error": errors[~flagged],
        "coverage": covered[~np.isnan(low)],
        "width": (high - low) / usual,
    }
    return {name: float(np.nanmean(x)) for name, x in each.items() if not np.isnan(x).all()}


def _metrics(cell: Cell, task: Task, name: str, seed: int) -> dict[str, float]:
    if "error" in cell:
        return _FAILED
    said, truths = cell["sets"][name], task.tests[name].labels
    entries = [Entry(**row) for row in said["policies"]]
    metrics = assess_entries(entries, truths.values)
    metrics.update(said["trials"], seconds=cell["seconds"])
    if truths.are_returns:
        usual = np.nan
        if (labelled := task.labelled_for(seed)) and labelled.labels.are_returns:
            known = labelled.labels.values
            usual = np.ptp(spread_forecast(known.mean(), known).interval)
        metrics |= _value_metrics(entries, truths.values, usual)
    return metrics


def _means(rows: Sequence[Sequence[Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    """Each metric's mean and interval, from its values by task and seed."""
    means = {}
    for metric in dict.fromkeys(name for task in rows for seed in task for name in seed):
        values = np.array([[seed.get(metric, np.nan) for seed in task] for task in rows])
        if found := stratified_mean(values):
            means[metric] = dict(zip(("mean", "low", "high"), found, strict=True))
    return means


def _ceiling(tests: Sequence[Labels]) -> dict[str, float] | None:
    if not all(test.stderr is not None for test in tests):
        return None
    each = {id(t): ceiling(t.values, t.stderr) for t in tests if t.stderr is not None}
    spearman, regret = np.mean([each[id(test)] for test in tests], axis=0).tolist()
    return {"spearman": spearman, "regret@1": regret}


def _table(results: Results, group: str, name: str) -> dict[str, Any]:
    tasks = [task for task in results.tasks if task.group == group and name in task.tests]
    cells, seeds = results.cells, results.seeds
    measured = {
        method: [[_metrics(cells[t, s, method], t, name, s) for s in seeds] for t in tasks]
        for method in results.entrants
    }
    spearman = [[[m["spearman"] for m in task] for task in rows] for rows in measured.values()]
    counts = places(np.mean(spearman, axis=2)).tolist()
    return {
        "group": group,
        "test_set": name,
        "tasks": [task.name for task in tasks],
        "ceiling": _ceiling([task.tests[name].labels for task in tasks]),
        "methods": [
            {
                "method": method,
                **_means(rows),
                "places": count,
                "failed": sum("error" in cells[t, s, method] for t in tasks for s in seeds),
                "by_task": [_means([task]) for task in rows],
            }
            for (method, rows), count in zip(measured.items(), counts, strict=True)
        ],
    }


def summarise(results: Results) -> dict[str, Any]:
    """Plain data: one result for each group of tasks and test set."""
    tables = dict.fromkeys((task.group, name) for task in results.tasks for name in task.tests)
    failures = [
        f"{method} failed on {task.name}, seed {seed}: {cell['error']}"
        for (task, seed, method), cell in results.cells.items()
        if "error" in cell
    ]
    return {
        "results": [_table(results, group, name) for group, name in tables],
        "seeds": list(results.seeds),
        "cells": len(results.cells),
        "computed": results.computed,
        "notes": [*results.notes, *failures],
    }
