"""Zoos of tabular policies with exact labels, for Chain and Mixing."""

from pathlib import Path

import numpy as np
from scipy.special import softmax

from sopr.envs.mdp import MDP
from sopr.files import atomic, cache_folder, digest
from sopr.policies.labels import write_labels
from sopr.zoo.simulator import Simulator

_SNAPSHOTS, _STRANGERS = 50, 12


def _hill_climb(mdp: MDP, horizon: int, rng: np.random.Generator) -> list[np.ndarray]:
    """A run of learning: each snapshot is the best of four random changes to the one before."""
    logits, run = np.zeros(mdp.transitions.shape[:2]), []
    for _ in range(_SNAPSHOTS):
        run.append(softmax(logits, axis=1))
        tries = logits + rng.normal(0, 0.15, (4, *logits.shape))
        logits = max(tries, key=lambda each: mdp.value(softmax(each, axis=1), horizon))
    return run


def tabular_set(env: str, name: str) -> Path:
    """The labels of the "zoo", which is one run, or of "offline" or "validation" strangers."""
    with Simulator(env)() as made:
        assert made.spec is not None and made.spec.max_episode_steps is not None
        mdp, horizon = made.get_wrapper_attr("mdp"), made.spec.max_episode_steps
    rng = np.random.default_rng(list(name.encode()))
    states, actions = mdp.transitions.shape[:2]
    tables = (
        _hill_climb(mdp, horizon, rng)
        if name == "zoo"
        else list(rng.dirichlet(np.full(actions, 0.7), (_STRANGERS, states)))
    )
    returns = [np.array([mdp.value(table, horizon)]) for table in tables]
    key = digest(np.array(tables).tobytes(), np.array(returns).tobytes())
    labels = cache_folder() / "zoos" / f"{env}-{name}-{key}" / "labels.csv"
    if not labels.exists():
        paths = [labels.with_name(f"{name}_{index:02d}.npy") for index in range(len(tables))]
        for path, table in zip(paths, tables, strict=True):
            with atomic(path) as scratch:
                np.save(scratch, table)
        write_labels(labels, paths, returns)
    return labels
