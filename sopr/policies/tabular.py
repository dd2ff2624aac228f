"""`TabularPolicy`: a table of action probabilities, stored as `.npy`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sopr.errors import InputError, reading
from sopr.policies.distributions import Categorical
from sopr.policies.protocol import Signature


class TabularPolicy:
    """Probabilities of shape (states, actions). Unlike a network, it is deployed by sampling."""

    def __init__(self, probabilities: ArrayLike, source: object = "the tabular policy") -> None:
        with reading(source, "a table of numbers"):
            table = np.array(probabilities, np.float64)
        if table.ndim != 2 or not table.size:
            raise InputError(
                f"{source}: expected probabilities of shape (states, actions), found {table.shape}."
            )
        totals = table.sum(axis=1)
        if len(bad := np.flatnonzero(~((table >= 0).all(axis=1) & (abs(totals - 1) < 2e-3)))):
            raise InputError(
                f"{source}: expected each state's probabilities to be at least 0 and to sum to 1, "
                f"found {np.array2string(table[bad[0]], threshold=8)} in state {bad[0]}."
            )
        self.probabilities: np.ndarray = table / totals[:, None]
        self.source = source

    @property
    def signature(self) -> Signature:
        """One integer state in, one discrete action out."""
        return Signature(1, self.probabilities.shape[1], discrete=True)

    @property
    def facts(self) -> Mapping[str, Any]:
        """Its number of states."""
        return {"format": "tabular", "states": len(self.probabilities), "stochastic": True}

    def act(self, observations: np.ndarray) -> np.ndarray:
        """The likeliest action in each state."""
        return np.asarray(self.distribution(observations).probabilities.argmax(axis=1))

    def distribution(self, observations: np.ndarray) -> Categorical:
        """The table's row for each state."""
        states = observations.reshape(-1)
        known = (states >= 0) & (states < len(self.probabilities)) & (states % 1 == 0)
        if not known.all():
            raise InputError(
                f"{self.source}: expected whole states from 0 to {len(self.probabilities) - 1}, "
                f"found {states[~known][0]:g}."
            )
        return Categorical(self.probabilities[states.astype(np.int64)])


def load_tabular(path: Path) -> TabularPolicy:
    """Read a `.npy` of the probabilities."""
    return TabularPolicy(np.load(path, mmap_mode="r", allow_pickle=False), path)
