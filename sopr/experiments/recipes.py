"""Logs by D4RL's recipes, recorded by seed from a zoo's labelled snapshots and cached."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from sopr.files import cache_folder, digest
from sopr.logs.hdf5 import write_log
from sopr.policies.bound import bind
from sopr.zoo.record import record
from sopr.zoo.simulator import Simulator

RECIPES = ("random", "medium", "medium-replay", "medium-expert", "expert")
_MEDIUM = 0.4
_LANES = 16


def recorders(recipe: str, snapshots: Sequence[Path], returns: np.ndarray) -> list[Path]:
    """The snapshots that record a recipe's log, from those of one run in training order.

    `medium` is the first to get 40% of the way from the worst return to the best.
    """
    medium = int(np.argmax(returns >= returns.min() + _MEDIUM * np.ptp(returns)))
    expert = int(returns.argmax())
    chosen = {
        "random": [0],
        "medium": [medium],
        "medium-replay": list(range(medium + 1)),
        "medium-expert": sorted({medium, expert}),
        "expert": [expert],
    }
    return [snapshots[index] for index in chosen[recipe]]


def recorded_log(env: str, policies: Sequence[Path], steps: int, seed: int = 0) -> Path:
    """The log that `policies` record, kept in the cache under all that it depends on."""
    key = digest(env, steps, seed, version("mujoco"), version("gymnasium"), *policies)
    path = cache_folder() / "logs" / f"{env}-{key}.hdf5"
    if not path.is_file():
        simulator = Simulator(env)
        write_log(record(simulator, bind(policies, simulator.spaces()), steps, seed, _LANES), path)
    return path
