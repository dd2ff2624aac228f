"""Running a benchmark, with each cell stored under all that it depends on."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from sopr.errors import InputError, reading
from sopr.experiments.bench.cells import Cell, Job, Run, families, run_job
from sopr.experiments.bench.entrants import Entrant, make_entrants
from sopr.experiments.bench.settings import BenchSettings, TaskSettings
from sopr.experiments.bench.tasks import Task, make_tasks, policy_key
from sopr.experiments.held_out import Group
from sopr.files import atomic, digest
from sopr.logs.log import Log
from sopr.logs.read import read_log
from sopr.method import Options
from sopr.parallel import spread
from sopr.policies.bound import bind
from sopr.selection.methods import split_config
from sopr.settings import folded, parse
from sopr.zoo.settings import LabelSettings


@dataclass(frozen=True, eq=False)
class Results:
    """Every cell by (task, seed, entrant), and how many were computed in this run."""

    tasks: Sequence[Task]
    seeds: Sequence[int]
    entrants: Sequence[str]
    cells: Mapping[tuple[Task, int, str], Cell]
    computed: int
    notes: Sequence[str]


class _Wanted(NamedTuple):
    task: Task
    seed: int
    entrant: Entrant


def _group_key(group: Group | None) -> str:
    if group is None:
        return ""
    labels = group.labels
    errors = None if labels.stderr is None else labels.stderr.tolist()
    return digest(*map(policy_key, group.paths), labels.values.tolist(), labels.are_returns, errors)


def _keys(
    task: Task, log: Log, options: Options, seeds: Sequence[int], entrants: Mapping[Entrant, str]
) -> Iterator[tuple[int, Entrant, str, str]]:
    """For each seed and entrant: a key for the problem less its labels, and one for the cell."""
    data = digest(*(digest(name, a.shape, a.tobytes()) for name, a in log.arrays().items()))
    tests = [(name, _group_key(test)) for name, test in task.tests.items()]
    for seed in seeds:
        labelled = _group_key(task.labelled_for(seed))
        run = digest(data, tests, seed, options.gamma, options.horizon, options.torch_device.type)
        for entrant, key in entrants.items():
            yield (
                seed,
                entrant,
                run,
                digest(run, key, labelled * (entrant.method.labels != "ignored")),
            )


def run_bench(config: Path, stored: Mapping[str, Any], out: Path) -> Results:
    """Compute the cells that `out` lacks. `stored` is the config's contents."""
    options, tables = split_config(stored, {"bench": BenchSettings, "label": LabelSettings})
    settings = parse(BenchSettings, tables.pop("bench", {}), "bench")
    if not settings.tasks:
        raise InputError(f"{config}: expected a [[bench.tasks]] table, found none.")
    described = [
        parse(TaskSettings, folded(task, deep=False), "bench.tasks") for task in settings.tasks
    ]
    labelling = parse(LabelSettings, tables.pop("label", {}), "label")
    log_of = lru_cache(1)(partial(read_log, **tables.pop("log", {})))
    entrants = {each: each.key for each in make_entrants(settings, tables, config)}
    made = list(make_tasks(described, config, labelling, options))
    tasks = [task for task in made if isinstance(task, Task) and task.tests]
    seeds, family = range(options.seed, options.seed + settings.seeds), families(list(entrants))

    paths: dict[tuple[Task, int, str], Path] = {}
    waiting: dict[Hashable, dict[Path, _Wanted]] = defaultdict(dict)
    for task in tasks:
        for seed, entrant, run, key in _keys(task, log_of(task.log), options, seeds, entrants):
            path = paths[task, seed, entrant.name] = out / "cells" / f"{key}.json"
            if not path.exists():
                waiting[run, family[entrant]].setdefault(path, _Wanted(task, seed, entrant))
    # Seeds go round last, so that a run that is cut short has all its tasks.
    batches = sorted(waiting.values(), key=lambda batch: next(iter(batch.values())).seed)
    jobs = (_job(list(batch.values()), log_of, options) for batch in batches)
    failed = {}
    for batch, cells in zip(
        batches, spread(run_job, jobs, "Benchmarking", len(batches)), strict=True
    ):
        for (path, (task, seed, entrant)), cell in zip(batch.items(), cells, strict=True):
            if "error" in cell:  # not stored, so that the next run tries again
                failed[path] = cell
                continue
            with atomic(path) as scratch:
                about = {"task": task.name, "seed": seed, "method": entrant.name}
                scratch.write_text(json.dumps(about | cell))
    every = {cell: failed.get(path) or _read(path) for cell, path in paths.items()}
    notes, computed = [note for note in made if isinstance(note, str)], sum(map(len, batches))
    return Results(tasks, seeds, [each.name for each in entrants], every, computed, notes)


def _job(batch: Sequence[_Wanted], log_of: Callable[[Path | str], Log], options: Options) -> Job:
    task, seed, _ = batch[0]
    log = log_of(task.log)
    opened = cache(lambda path: bind(path, log.spaces)[0])
    runs = []
    for wanted in batch:
        given = wanted.task.labelled_for(seed)
        policies = list(map(opened, given.paths)) if given else []
        runs.append(Run(wanted.entrant, policies, given.labels if given else None))
    tests = {name: list(map(opened, test.paths)) for name, test in task.tests.items()}
    truths = {name: test.labels for name, test in task.tests.items()}
    return Job(runs, log, replace(options, seed=seed), tests, truths)


def _read(path: Path) -> Cell:
    with reading(path, "a stored cell (delete it to compute it again)"):
        cell: Cell = json.loads(path.read_bytes())
    return cell
