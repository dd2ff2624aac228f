"""Minari datasets, by folder or by id, read through `minari`."""

from collections import defaultdict
from pathlib import Path

import gymnasium as gym
import numpy as np
from minari.dataset.minari_storage import MinariStorage
from minari.storage.datasets_root_dir import get_dataset_path

from sopr.errors import InputError
from sopr.files import check_size
from sopr.logs.checks import MAX_BYTES, check_steps
from sopr.logs.log import Log
from sopr.logs.settings import LogSettings


def local_folder(dataset_id: str) -> Path:
    """Where Minari keeps the dataset with this id."""
    folder = Path(get_dataset_path(dataset_id))
    if not folder.is_dir():
        raise InputError(
            f"{dataset_id}: expected a file or a local Minari dataset, found neither. "
            f"Fetch it with: minari download {dataset_id}"
        )
    return folder


def read_minari(path: Path, settings: LogSettings) -> Log:
    """Read a dataset's folder, or the `data` folder inside it."""
    data = path / "data" if (path / "data").is_dir() else path
    metadata = MinariStorage.read_raw_metadata(data)
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would learn the spaces by importing whatever code `env_spec` names.
        raise InputError(
            f"{path}: expected observation_space and action_space in metadata.json, found only "
            "an environment to run. Load it with minari and pass its arrays to Log.from_arrays."
        )
    storage = MinariStorage.read(data)
    check_steps(storage.total_steps, path)
    width = gym.spaces.flatdim(storage.observation_space)
    if not isinstance(storage.observation_space, gym.spaces.Discrete):
        check_size(path, 8 * width * storage.total_steps, MAX_BYTES)

    parts = defaultdict(list)
    for episode in storage.get_episodes(range(storage.total_episodes)):
        seen = _flattened(episode["observations"], storage.observation_space)
        steps = len(episode["rewards"])
        if len(seen) != steps + 1:
            raise InputError(f"{path}: expected {steps + 1} observations, found {len(seen)}.")
        last = np.arange(steps) == steps - 1
        parts["observations"].append(seen[:-1])
        parts["next_observations"].append(seen[1:])
        parts["actions"].append(_flattened(episode["actions"], storage.action_space))
        parts["rewards"].append(episode["rewards"])
        parts["terminals"].append(last & np.asarray(episode["terminations"], bool).reshape(-1))
        parts["timeouts"].append(last)
        if (log_probs := (episode["infos"] or {}).get("action_log_probs")) is not None:
            # A collector's infos have one more row, for the reset.
            parts["log_probs"].append(log_probs[-steps:])
    discrete = isinstance(storage.action_space, gym.spaces.Discrete)
    return Log.from_arrays(
        {key: np.concatenate(parts.pop(key)) for key in list(parts)},
        discrete=discrete if settings.discrete is None else settings.discrete,
        source=str(path),
    )


def _flattened(values: object, space: gym.Space[object]) -> np.ndarray:
    """One row a step; a dictionary's or a tuple's parts are joined in the space's order."""
    if isinstance(space, gym.spaces.Dict) and isinstance(values, dict):
        return np.column_stack([_flattened(values[key], part) for key, part in space.items()])
    if isinstance(space, gym.spaces.Tuple) and isinstance(values, tuple | list):
        return np.column_stack([_flattened(*pair) for pair in zip(values, space, strict=True)])
    return np.asarray(values, np.float32)
