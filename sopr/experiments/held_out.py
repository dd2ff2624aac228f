"""The held-out protocol on one zoo, which is also the built-in example."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sopr.experiments.metrics import regret, spearman
from sopr.files import cache_folder
from sopr.logs.hdf5 import write_log
from sopr.logs.log import Log
from sopr.logs.read import read_log
from sopr.policies.bound import bind
from sopr.policies.labels import read_labels
from sopr.selection.ranking import Ranking
from sopr.zoo.record import record
from sopr.zoo.simulator import Simulator

EXAMPLE_ENV = "Hopper-v5"
LOG_STEPS = 100_000


@dataclass(frozen=True, eq=False)
class Split:
    """A zoo's labelled snapshots, its test snapshots, and the returns of each."""

    env: str
    labelled: list[Path]
    returns: np.ndarray
    test: list[Path]
    test_returns: np.ndarray


def zoo_folder(env: str) -> Path:
    """One of our zoos: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / "checkpoints" / env
    return inside if inside.is_dir() else package.parent / "checkpoints" / env


def split_zoo(env: str) -> Split:
    """Hold out every fifth snapshot, from the third: the same ones for every seed."""
    paths, labels = read_labels(zoo_folder(env) / "labels.csv")
    test = np.arange(len(paths)) % 5 == 2
    labelled, held = (
        [path for path, t in zip(paths, test, strict=True) if t == side] for side in (False, True)
    )
    return Split(env, labelled, labels.values[~test], held, labels.values[test])


def recorded_log(env: str, policies: Sequence[Path], steps: int, seed: int) -> Log:
    """The log that `policies` record, kept in the cache under all that it depends on."""
    digest = hashlib.sha256(
        repr((env, steps, seed, version("mujoco"), version("gymnasium"))).encode()
    )
    for path in policies:
        digest.update(path.read_bytes())
    path = cache_folder() / "logs" / f"{env}-{digest.hexdigest()[:16]}.hdf5"
    if not path.is_file():
        simulator = Simulator(env)
        write_log(record(simulator, bind(policies, simulator.spaces()), steps, seed), path)
    return read_log(path)


def assess_ranking(ranking: Ranking, truths: Mapping[str, float]) -> dict[str, float]:
    """Spearman's correlation and the regrets. A broken estimate counts as ranked last."""
    scores = np.array([-np.inf if entry.score is None else entry.score for entry in ranking])
    returns = np.array([truths[entry.policy] for entry in ranking])
    regrets = {f"regret@{k}": regret(scores, returns, k) for k in (1, 3)}
    return {"spearman": spearman(scores, returns), **regrets}
