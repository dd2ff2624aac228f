"""Several parts' arrays in the one flat dictionary that a stored ranker holds."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np


def named(part: Any) -> dict[str, np.ndarray]:
    """The arrays of a dataclass that holds nothing else."""
    return {each.name: getattr(part, each.name) for each in fields(part)}


def prefixed(parts: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Each part's arrays, under `part.name`."""
    return {f"{part}.{name}": a for part, arrays in parts.items() for name, a in arrays.items()}


def under(part: object, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """One part's arrays, under their own names again."""
    return {k.partition(".")[2]: a for k, a in arrays.items() if k.startswith(f"{part}.")}
