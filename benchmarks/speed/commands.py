"""Whole commands, start-up included."""

import tempfile
from pathlib import Path

import numpy as np

import sopr
from benchmarks.speed.measure import command, fastest
from sopr.experiments.held_out import split_zoo
from sopr.experiments.recipes import RECIPES, recorded_log, recorders
from sopr.policies.labels import write_labels

ROOT = Path(__file__).parents[2]


def show(name, *arguments, status=0, repeats=1):
    seconds, memory = min(command(*arguments, status=status) for _ in range(repeats))
    print(f"{name}: {seconds:.2f} s, {memory:.2f} GB", flush=True)


def million(folder, zoo):
    """The five Hopper logs as one, and 30 labels."""
    paths = (
        recorded_log("Hopper-v5", recorders(r, zoo.paths, zoo.labels.values), 200_000)
        for r in RECIPES
    )
    parts = [sopr.read_log(path).arrays() for path in paths]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    sopr.write_log(sopr.Log.from_arrays(joined), folder / "log.hdf5")
    write_labels(folder / "labels.csv", zoo.paths[:30], zoo.labels.values[:30, None])
    return ["--data", folder / "log.hdf5", "--labels", folder / "labels.csv"]


def main():
    zoo, test = split_zoo("Hopper-v5")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        show("--help", "--help", repeats=3)
        show("an argument error", "rank", "--seed", "x", status=2, repeats=3)
        show("the example", "train", "--out", folder / "example")
        show(
            "ranking 10 with its ranker",
            "rank",
            "--ranker",
            folder / "example",
            *test.paths,
            repeats=2,
        )
        seconds = fastest(lambda: sopr.load(folder / "example").rank(test.paths), 2)
        print(f"the same from Python: {seconds:.2f} s")
        show("update", "update", "--ranker", folder / "example", test.paths[0], "--return", 300)
        show(
            "a million steps, 30 labels", "train", *million(folder, zoo), "--out", folder / "large"
        )
        show("study", "study", ROOT / "configs/study", "--out", folder)
        for name in ("the quick benchmark", "the same again"):
            show(name, "bench", ROOT / "configs/quick.toml", "--out", folder)
