"""HDF5 logs: D4RL's layouts, read and written, and d3rlpy's two."""

from collections.abc import Sequence
from pathlib import Path

import h5py
import numpy as np

from sopr.errors import InputError
from sopr.files import atomic, check_size
from sopr.logs.checks import MAX_BYTES, check_steps
from sopr.logs.log import KEYS, LOG_PROBS, REQUIRED, Log
from sopr.logs.settings import LogSettings

SUFFIXES = (".hdf5", ".h5", ".hdf")


def read_hdf5(path: Path, settings: LogSettings) -> Log:
    """Read whichever layout the file has."""
    with h5py.File(path, "r") as file:
        if "episode_0" in file:
            raise InputError(f"{path}: expected a Minari dataset's folder, found a file from it.")
        arrays = _per_episode(file, path) if "num_episodes" in file else _flat(file, path)
        discrete = settings.discrete
        if discrete is None and "discrete_action" in file:
            discrete = bool(_datasets(file, ["discrete_action"], path)[0][()])
    return Log.from_arrays(arrays, discrete=discrete, source=str(path))


def write_log(log: Log, path: str | Path) -> None:
    """Write `log` in D4RL's HDF5 layout."""
    check_log_name(Path(path))
    with atomic(Path(path)) as scratch, h5py.File(scratch, "w") as file:
        file.update(log.arrays())
        file["discrete_action"] = log.discrete


def check_log_name(path: Path) -> None:
    """Refuse to write HDF5 under a name that `read_log` would take for another format."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: logs are written as HDF5, so expected a name ending in .hdf5.")


def _flat(file: h5py.File, path: Path) -> dict[str, np.ndarray]:
    """D4RL's layout, and d3rlpy's first, which marks every episode's end in `episode_terminals`."""
    keys = [key for key in (*KEYS, "episode_terminals") if key in file]
    if missing := [key for key in REQUIRED if key not in keys]:
        found = ", ".join(list(file)[:12]) or "nothing"
        raise InputError(f"{path}: expected the array {missing[0]}, found: {found}.")
    arrays = {}
    for key, dataset in zip(keys, _datasets(file, keys, path), strict=True):
        # Narrowing while reading spares a float64 copy of the largest arrays.
        wide = dataset.size > 2**25 and dataset.dtype == np.float64 and key != LOG_PROBS
        arrays[key] = (dataset.astype(np.float32) if wide else dataset)[()]
    if "episode_terminals" in arrays:
        arrays["timeouts"] = arrays.pop("episode_terminals")
    return arrays


def _per_episode(file: h5py.File, path: Path) -> dict[str, np.ndarray]:
    """d3rlpy's second layout: `observations_0`, `actions_0`, `rewards_0`, `terminated_0` and on."""
    count = int(_datasets(file, ["num_episodes"], path)[0][()])
    if not 0 < count <= len(file):
        raise InputError(f"{path}: expected arrays for {count} episodes, found {len(file)} arrays.")
    # A tuple observation is stored part by part; the parts are joined in order.
    parts = [""] if "observations_0" in file else []
    while f"observations_0_{len(parts)}" in file:
        parts.append(f"_{len(parts)}")
    observed, actions, rewards, terminated = [], [], [], []
    size = 0
    for episode in range(count):
        names = [f"{key}_{episode}" for key in ("actions", "rewards", "terminated")]
        names += [f"observations_{episode}{part}" for part in parts or [""]]
        datasets = _datasets(file, names, path)
        check_size(path, size := size + sum(each.nbytes for each in datasets), MAX_BYTES)
        taken, paid, ended, *seen = (dataset[()] for dataset in datasets)
        if any(len(array) != len(paid) for array in (taken, *seen)):
            raise InputError(f"{path}: expected arrays of one length in episode {episode}.")
        observed.append(seen[0] if len(seen) == 1 else np.column_stack(seen))
        actions.append(taken)
        rewards.append(paid)
        terminated.append(ended)
    timeouts = np.zeros(sum(map(len, rewards)), bool)
    timeouts[np.cumsum([len(paid) for paid in rewards]) - 1] = True
    return {
        "observations": np.concatenate(observed, dtype=np.float32),
        "actions": np.concatenate(actions),
        "rewards": np.concatenate(rewards),
        "terminals": timeouts & np.repeat(terminated, [len(paid) for paid in rewards]).astype(bool),
        "timeouts": timeouts,
    }


def _datasets(file: h5py.File, names: Sequence[str], path: Path) -> list[h5py.Dataset]:
    """The named arrays, if they lie within this file and within the limits."""
    datasets = []
    for name in names:
        dataset = file[name]
        if not isinstance(dataset, h5py.Dataset):
            raise InputError(f"{path}: expected {name} to be an array, found a group.")
        if dataset.dtype.kind not in "biuf":
            raise InputError(f"{path}: expected numbers in {name}, found {dataset.dtype}.")
        if dataset.id.fileno != file.id.fileno or dataset.external or dataset.is_virtual:
            raise InputError(f"{path}: expected {name} in this file, found a link to another.")
        if dataset.ndim:
            check_steps(len(dataset), path)
        datasets.append(dataset)
    check_size(path, sum(dataset.nbytes for dataset in datasets), MAX_BYTES)
    return datasets
