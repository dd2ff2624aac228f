"""Reading logs, beside the library that reads the same columns into arrays."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
import polars as pl

import sopr
from benchmarks.speed.measure import apart, fastest, gigabytes
from sopr.logs import table  # noqa: F401 - loaded before memory is measured

SUFFIXES = ("hdf5", "gzip.hdf5", "npz", "parquet", "csv")


def write(folder, steps, suffixes):
    rng = np.random.default_rng(0)
    arrays = {
        "observations": rng.standard_normal((steps, 11), np.float32),
        "actions": rng.standard_normal((steps, 3), np.float32),
        "rewards": rng.standard_normal(steps, np.float32),
        "terminals": np.arange(steps) % 500 == 499,
        "timeouts": np.zeros(steps, bool),
    }
    frame = pl.DataFrame(
        {"episode": np.arange(steps) // 500}
        | {f"obs_{i}": column for i, column in enumerate(arrays["observations"].T)}
        | {f"action_{i}": column for i, column in enumerate(arrays["actions"].T)}
        | {"reward": arrays["rewards"], "terminal": arrays["terminals"]}
    )
    for suffix in suffixes:
        path = folder / f"log.{suffix}"
        if suffix.endswith("hdf5"):
            with h5py.File(path, "w") as file:
                for key, array in arrays.items():
                    file.create_dataset(
                        key, data=array, compression="gzip" if "gzip" in suffix else None
                    )
        elif suffix == "npz":
            np.savez(path, **arrays)
        else:
            getattr(frame, f"write_{suffix}")(path)


def library(path):
    if path.suffix in (".hdf5", ".npz"):
        with (h5py.File if path.suffix == ".hdf5" else np.load)(path) as file:
            return [file[key][()] for key in file]
    frame = pl.read_csv(path) if path.suffix == ".csv" else pl.read_parquet(path)
    parts = ("episode", "^obs_.*$", "^action_.*$", "reward", "terminal")
    return [frame.select(part).to_numpy() for part in parts]


def growth(path):
    """The peak memory that reading adds, over the size of the log's arrays."""
    before = gigabytes("VmRSS")
    arrays = sopr.read_log(path).arrays()
    return (gigabytes() - before) * 1e9 / sum(array.nbytes for array in arrays.values())


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder, 10**6, SUFFIXES)
        for path in (folder / f"log.{suffix}" for suffix in SUFFIXES):
            theirs, ours = (fastest(lambda f=f, p=path: f(p), 7) for f in (library, sopr.read_log))
            print(f"{path.name}: a million steps in {ours:.3f} s, {ours / theirs:.2f}x the library")
        for suffix in ("hdf5", "npz", "parquet", "csv"):
            write(folder, 10**7, [suffix])
            path = folder / f"log.{suffix}"
            print(f"{path.name}: ten million steps in {apart(growth, path)[0]:.2f}x their arrays")
            path.unlink()
