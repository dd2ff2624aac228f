"""`read_log`: from a path, a name or a dictionary to a `Log`."""

import re
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sopr.errors import InputError, reading
from sopr.files import check_file
from sopr.logs.checks import MAX_BYTES
from sopr.logs.download import D4RL_NAME, fetch_d4rl
from sopr.logs.hdf5 import SUFFIXES
from sopr.logs.log import Log
from sopr.logs.settings import LogSettings
from sopr.settings import parse

type LogLike = Log | str | Path | Mapping[str, Any]

# Readers are named, not imported, so that opening one format loads no other format's library.
READERS = {
    **dict.fromkeys(SUFFIXES, ("an HDF5 log", "sopr.logs.hdf5:read_hdf5")),
    **dict.fromkeys((".csv", ".tsv", ".txt"), ("a table in UTF-8", "sopr.logs.table:read_csv")),
    **dict.fromkeys((".parquet", ".pq"), ("a Parquet table", "sopr.logs.table:read_parquet")),
    ".npz": ("an NPZ log", "sopr.logs.npz:read_npz"),
}
_MINARI = ("a Minari dataset", "sopr.logs.minari:read_minari")
_DATASET_ID = re.compile(r"[\w-]+(/[\w-]+)*-v\d+")


def is_dataset_name(source: str) -> bool:
    """Whether `source` is no path, and has the form of a D4RL name or a Minari id."""
    return not Path(source).exists() and _DATASET_ID.fullmatch(source) is not None


def is_minari(path: Path) -> bool:
    """Whether `path` is a Minari dataset's folder, or the `data` folder inside it."""
    return (path / "data" / "metadata.json").is_file() or (path / "metadata.json").is_file()


def read_log(source: LogLike, **settings: Any) -> Log:
    """Read a file, a Minari folder or id, a D4RL name, or a dictionary with D4RL's keys.

    `settings` are those of the `[log]` table, such as `reward="payout"` or `discrete=False`.
    """
    parsed = parse(LogSettings, settings, "log")
    if isinstance(source, Log):
        return source
    if isinstance(source, Mapping):
        return Log.from_arrays(source, discrete=parsed.discrete)
    path = Path(source)
    if is_dataset_name(name := str(source)):
        if D4RL_NAME.fullmatch(name):
            path = fetch_d4rl(name)
        else:
            from sopr.logs.minari import local_folder

            path = local_folder(name)
    if is_minari(path):
        expected, reader = _MINARI
    else:
        check_file(path, "a log", MAX_BYTES)
        if path.suffix.lower() not in READERS:
            raise InputError(
                f"{path}: expected a log ({', '.join(READERS)}), "
                f"found {path.suffix or 'no suffix'}."
            )
        expected, reader = READERS[path.suffix.lower()]
    read = resolve_name(reader)
    with reading(path, expected):
        log: Log = read(path, parsed)
    return log
