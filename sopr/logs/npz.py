"""NPZ logs, with D4RL's keys."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from sopr.files import check_unpacked
from sopr.logs.checks import MAX_BYTES, OTHER_KEYS
from sopr.logs.log import KEYS, Log
from sopr.logs.settings import LogSettings

_SYNONYMS = {"propensity": "propensities", "log_prob": "log_probs"}


def read_npz(path: Path, settings: LogSettings) -> Log:
    """Read the arrays that a log needs, and no pickled ones."""
    with ZipFile(path) as archive:
        check_unpacked(path, archive, MAX_BYTES)
    wanted = {*KEYS, *OTHER_KEYS} - {"infos"}
    with np.load(path, allow_pickle=False) as file:
        keys = {_SYNONYMS.get(name.lower(), name.lower()): name for name in file}
        arrays = {key: file[name] for key, name in keys.items() if key in wanted}
    return Log.from_arrays(arrays, discrete=settings.discrete, source=str(path))
