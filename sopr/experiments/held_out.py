"""Our own labelled policies, and how a zoo is split."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sopr.envs.tasks import TASKS
from sopr.errors import InputError
from sopr.experiments.tabular_zoo import tabular_set
from sopr.policies.labels import Labels, read_labels

EXAMPLE_ENV = "Hopper-v5"
LOG_STEPS = 100_000


@dataclass(frozen=True, eq=False)
class Group:
    """Policy files and their labels."""

    paths: list[Path]
    labels: Labels

    def __getitem__(self, rows: np.ndarray) -> Group:
        return Group([self.paths[row] for row in rows], self.labels[rows])


def our_policies(env: str, name: str = "zoo") -> Group:
    """The "zoo" of one training run, or the "offline" or "validation" policies of other origins.

    They lie inside the package when it is installed, and beside it in a checkout.
    """
    if env.removesuffix("-v0").lower() in TASKS:
        return Group(*read_labels(tabular_set(env, name)))
    package = Path(__file__).parents[1]
    for root in (package, package.parent):
        labels = root / "checkpoints" / ("" if name == "zoo" else name) / env / "labels.csv"
        if labels.is_file():
            return Group(*read_labels(labels))
    raise InputError(f"{env}: expected {name} policies in checkpoints/, found none. Give labels.")


def split_zoo(env: str) -> tuple[Group, Group]:
    """The labelled and the held-out snapshots: every fifth from the third, for every seed."""
    zoo = our_policies(env)
    held = np.arange(len(zoo.paths)) % 5 == 2
    return zoo[np.flatnonzero(~held)], zoo[np.flatnonzero(held)]
