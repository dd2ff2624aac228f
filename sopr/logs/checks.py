"""The checks at a log's door, and the one dtype and shape that each array is given there."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sopr.errors import InputError, unknown

MAX_STEPS = 200_000_000
MAX_BYTES = 32 * 2**30
MAX_DISCRETE_ACTIONS = 10_000
OTHER_KEYS = ("log_probs", "propensities", "action_log_probs", "infos")
# Float32 holds every whole number up to here, so every format agrees on which states are whole.
_MAX_STATE = 2**24


def check_steps(steps: int, source: object) -> None:
    """Refuse an empty log, and one past the limit."""
    if not 0 < steps <= MAX_STEPS:
        raise InputError(f"{source}: expected 1 to {MAX_STEPS:,} steps, found {steps:,}.")


def other_keys(given: Collection[str], keys: Collection[str], source: str) -> None:
    """Let D4RL's side arrays pass, and refuse a mistyped key."""
    for key in given:
        if key not in OTHER_KEYS and not key.startswith(("infos/", "metadata")):
            raise InputError(f"{source}: {unknown('array', key, [*keys, *OTHER_KEYS])}")


def numbers(values: Any, name: str, steps: int | None, dtype: type, source: str) -> np.ndarray:
    """`values` as a finite (steps, size) array of `dtype`."""
    if values is None:
        raise InputError(f"{source}: expected {name}, found none.")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"{source}: expected {name} with rows of one size.") from error
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise InputError(
            f"{source}: expected {name} as one number or one vector a step, "
            f"found {array.dtype} of shape {array.shape}."
        )
    check_steps(len(array), source)
    if steps is not None and len(array) != steps:
        raise InputError(f"{source}: expected {steps} rows of {name}, found {len(array)}.")
    with np.errstate(over="ignore", invalid="ignore"):
        array = array.astype(dtype, copy=False).reshape(len(array), -1)
        flat: np.ndarray = array.ravel("K")
        # One fast pass: the sum of squares is finite only if every entry is.
        suspect = not np.isfinite(flat @ flat)
    if suspect and len(bad := np.argwhere(~np.isfinite(array))):
        row, place = bad[0]
        raise InputError(
            f"{source}: expected finite {name}, found {array[row, place]} in row {row} (from 0)."
        )
    return array


def column(values: Any, name: str, steps: int, dtype: type, source: str) -> np.ndarray:
    """`values` as a finite (steps,) array of `dtype`."""
    array = numbers(values, name, steps, dtype, source)
    if array.shape[1] != 1:
        raise InputError(f"{source}: expected one value of {name} a step, found {array.shape[1]}.")
    return array[:, 0]


def flags(values: Any, name: str, steps: int, source: str) -> np.ndarray:
    """`values` as a (steps,) array of bool; all false if there are none."""
    if values is None:
        return np.zeros(steps, bool)
    if isinstance(values, np.ndarray) and values.dtype == bool and values.shape == (steps,):
        return values
    array = column(values, name, steps, np.float32, source)
    if len(bad := np.flatnonzero((array != 0) & (array != 1))):
        raise InputError(f"{source}: expected {name} of 0 or 1, found {array[bad[0]]:g}.")
    return np.asarray(array == 1)


def _whole(array: np.ndarray) -> bool:
    """Whether `array` is one column of whole numbers from 0 up."""
    return array.shape[1] == 1 and all(
        ((part >= 0) & (part < _MAX_STATE) & (part == part.round())).all()
        for part in (array[:100], array)
    )


def observations(values: Any, following: Any, source: str) -> tuple[np.ndarray, np.ndarray | None]:
    """Observations and next observations: int64 if they name states, else float32."""
    states = numbers(values, "observations", None, np.float32, source)
    if following is None:
        return (states.astype(np.int64) if _whole(states) else states), None
    after = numbers(following, "next_observations", len(states), np.float32, source)
    if after.shape != states.shape:
        raise InputError(
            f"{source}: expected next_observations of size {states.shape[1]}, "
            f"found size {after.shape[1]}."
        )
    if _whole(states) and _whole(after):
        return states.astype(np.int64), after.astype(np.int64)
    return states, after


def actions(values: Any, steps: int, discrete: bool | None, source: str) -> np.ndarray:
    """Actions: (steps,) int64 if discrete, else (steps, size) float32."""
    array = numbers(values, "actions", steps, np.float32, source)
    if discrete is False or (discrete is None and not _whole(array)):
        return array
    if not _whole(array) or array.max() >= MAX_DISCRETE_ACTIONS:
        raise InputError(
            f"{source}: expected one discrete action a step, from 0 to {MAX_DISCRETE_ACTIONS - 1}, "
            f"found {array.shape[1]} from {array.min():g} to {array.max():g}. "
            "If they are amounts, set log.discrete to false."
        )
    return array[:, 0].astype(np.int64)


def log_probs(logs: Any, propensities: Any, taken: np.ndarray, source: str) -> np.ndarray | None:
    """Log propensities from either form, or None where there are none."""
    if logs is not None:
        array = column(logs, "log propensities", len(taken), np.float64, source)
    elif propensities is not None:
        array = column(propensities, "propensities", len(taken), np.float64, source)
        if array.min() <= 0:
            raise InputError(f"{source}: expected propensities above 0, found {array.min():g}.")
        array = np.log(array)
    else:
        return None
    if taken.ndim == 1 and array.max() > 1e-5:
        raise InputError(
            f"{source}: expected propensities of at most 1 for discrete actions, "
            f"found {np.exp(min(array.max(), 700)):g}."
        )
    # A density of exactly 1 at every step is a placeholder, not a measurement.
    return None if taken.ndim == 2 and logs is not None and not array.any() else array
