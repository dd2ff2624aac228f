"""One cell of the benchmark: an entrant fitted on one task with one seed, and all that it said."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from sopr.experiments.bench.entrants import Entrant
from sopr.experiments.bench.trials import try_out
from sopr.logs.log import Log
from sopr.method import Options, Problem
from sopr.policies.bound import BoundPolicy
from sopr.policies.labels import Labels
from sopr.selection.ranking import make_entry

type Cell = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Run:
    """An entrant, and the labelled policies that it is given."""

    entrant: Entrant
    policies: Sequence[BoundPolicy]
    labels: Labels | None


@dataclass(frozen=True, eq=False)
class Job:
    """Runs that share work, with all that they need. Only the trials read `truths`."""

    runs: Sequence[Run]
    log: Log
    options: Options
    tests: Mapping[str, Sequence[BoundPolicy]]
    truths: Mapping[str, Labels]


@dataclass(frozen=True, eq=False)
class _Metered(Problem):
    """A problem that charges an entrant for the work that an earlier one left it.

    Attributes:
        costs: for each piece of shared work, the seconds of all the pieces that it is made of.
        asked: the pieces that this entrant asked for, in order. made: those that it computed.
    """

    costs: dict[str, dict[str, float]] = field(default_factory=dict)
    asked: list[str] = field(default_factory=list)
    made: dict[str, float] = field(default_factory=dict)

    def shared[T](self, name: str, compute: Callable[[], T], key: Hashable = None) -> T:
        """As `Problem.shared`."""

        def timed() -> T:
            first, start = len(self.asked), time.process_time() - sum(self.made.values())
            result = compute()
            self.made[name] = time.process_time() - sum(self.made.values()) - start
            self.costs[name] = self._pieces(self.asked[first:]) | {name: self.made[name]}
            return result

        result = super().shared(name, timed, key)
        self.asked.append(name)
        return result

    def _pieces(self, names: Sequence[str]) -> dict[str, float]:
        return {piece: cost for name in set(names) for piece, cost in self.costs[name].items()}

    def clock(self) -> float:
        """Seconds of processor time, with those that shared work has saved."""
        saved = (cost for piece, cost in self._pieces(self.asked).items() if piece not in self.made)
        return time.process_time() + sum(saved)


def run_job(job: Job) -> list[Cell]:
    """Each run's cell. One that raises is a cell that says so."""
    candidates = [policy for test in job.tests.values() for policy in test]
    cells: list[Cell] = []
    stores: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {}
    for run in job.runs:
        entrant = run.entrant
        # `auto`'s own settings change nothing that it shares.
        shared = repr(sorted(table for table in entrant.tables.items() if table[0] != "auto"))
        work, costs = stores.setdefault(shared, ({}, {}))
        problem = _Metered(
            job.log, job.options, entrant.tables, run.policies, run.labels, work=work, costs=costs
        )
        try:
            if entrant.method.labels == "needed" and run.labels is None:
                raise ValueError("it needs labels, and the task has none")
            start = problem.clock()
            scorer = entrant.method.fit(problem)
            scores = iter(scorer.score(candidates).each)
            cell: Cell = {"seconds": problem.clock() - start, "sets": {}}
            for name, test in job.tests.items():
                rows = [asdict(make_entry(policy.name, next(scores))) for policy in test]
                rng = np.random.default_rng(job.options.seed)
                trials = try_out(scorer, test, job.truths[name], rng)
                cell["sets"][name] = {"policies": rows, "trials": trials}
        except Exception as error:
            cell = {"error": f"{type(error).__name__}: {error}"[:300]}
        cells.append(cell)
    return cells


def families(entrants: Sequence[Entrant]) -> dict[Entrant, frozenset[str]]:
    """The tables that join each entrant to the others that do some of the same work."""
    found: dict[Entrant, frozenset[str]] = {}
    for entrant in entrants:
        # Nearly all clone the behaviour policy, which is quick.
        own = frozenset(entrant.method.tables) - {"behaviour"}
        kin = [other for other, tables in found.items() if tables & own]
        found |= dict.fromkeys([*kin, entrant], own.union(*(found[other] for other in kin)))
    return found
