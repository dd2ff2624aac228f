"""Labels: what is known of past policies, as returns or only as ranks."""

import csv
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sopr.delimited import LINE, find_header, read_blocks
from sopr.errors import InputError, reading
from sopr.files import atomic, check_file

MIN_LABELS = 3
MAX_LABELS_BYTES = 2**26
_RETURN_NAMES = ("return", "returns", "return_mean", "mean_return")
FORMULA_STARTS = tuple("=+-@\t\r")


@dataclass(frozen=True, eq=False)
class Labels:
    """One number for each labelled policy, higher being better: its return, or minus its rank."""

    values: np.ndarray
    are_returns: bool
    stderr: np.ndarray | None = None

    def __getitem__(self, rows: np.ndarray) -> Labels:
        stderr = None if self.stderr is None else self.stderr[rows]
        return Labels(self.values[rows], self.are_returns, stderr)


def make_labels(
    count: int, returns: Any, ranks: Any, stderr: Any = None, source: object = "the labels"
) -> Labels:
    """Check the returns, or else the ranks, of `count` policies."""
    if (returns is None) == (ranks is None):
        raise InputError(f"{source}: expected either returns or ranks, found both or neither.")
    with reading(source, "numbers"):
        values = np.asarray(ranks if returns is None else returns, np.float64)
        errors = None if stderr is None else np.asarray(stderr, np.float64)
    for array in (values, errors):
        if array is not None and array.shape != (count,):
            raise InputError(
                f"{source}: expected {count} labels, one a policy, found {array.size}."
            )
        if array is not None and not np.isfinite(array).all():
            raise InputError(f"{source}: expected finite labels, found NaN or infinity.")
    if count < MIN_LABELS:
        raise InputError(
            f"{source}: expected {MIN_LABELS} or more labelled policies, found {count}."
        )
    if np.ptp(values) == 0:
        raise InputError(
            f"{source}: expected labels that differ, found all equal to {values[0]:g}."
        )
    return Labels(-values if returns is None else values, returns is not None, errors)


def _fits(names: list[str]) -> bool:
    return "policy" in names and bool({*_RETURN_NAMES, "rank"} & {*names})


def is_labels(path: Path) -> bool:
    """Whether `path` is text with the header of labels, and not that of a log."""
    try:
        return "reward" not in find_header(path, _fits, "labels").names
    except ValueError, OSError, csv.Error:
        return False


def read_labels(path: str | Path) -> tuple[list[Path], Labels]:
    """The policies that a CSV names, relative to itself, and their labels."""
    path = Path(path)
    check_file(path, "a CSV of labels", MAX_LABELS_BYTES)
    with reading(path, "a CSV of labels in UTF-8"):
        header = find_header(path, _fits, "policy, and return or rank")
        label = next(name for name in (*_RETURN_NAMES, "rank") if name in header.names)
        kinds = {"policy": pl.String(), label: pl.Float64()}
        if "stderr" in header.names:
            kinds["stderr"] = pl.Float64()
        rows = [row for block in read_blocks(header, kinds) for row in block.iter_rows(named=True)]
    lines: dict[Path, int] = {}
    policies = []
    for row in rows:
        where = f"{path}, line {row[LINE]}"
        for name in ("policy", label):
            if row[name] is None:
                raise InputError(f"{where}: expected a value under {name}, found none.")
        if not np.isfinite(row[label]):
            raise InputError(f"{where}: expected a finite {label}, found {row[label]}.")
        policy = path.parent / row["policy"].strip().replace("\\", "/")
        with reading(where, "a policy's path"):
            if not policy.is_file():
                raise InputError(f"{where}: expected a policy at {policy}, found no such file.")
        if (first := lines.setdefault(policy.resolve(), row[LINE])) != row[LINE]:
            raise InputError(
                f"{where}: expected one label for {policy}, found another on line {first}."
            )
        policies.append(policy)
    values = [row[label] for row in rows]
    returns, ranks = (None, values) if label == "rank" else (values, None)
    stderr = [row["stderr"] or 0.0 for row in rows] if "stderr" in kinds else None
    return policies, make_labels(len(rows), returns, ranks, stderr, path)


def write_labels(path: Path, policies: Sequence[str | Path], returns: Iterable[np.ndarray]) -> None:
    """Write each policy's mean return over its episodes, with the standard error."""
    with atomic(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(("policy", "return", "stderr", "episodes"))
        for policy, each in zip(policies, returns, strict=True):
            name = str(policy)
            if Path(policy).exists():
                name = Path(
                    os.path.relpath(Path(policy).resolve(), path.resolve().parent)
                ).as_posix()
            # A spreadsheet would run such a name as a formula; ./ makes it text and the same path.
            name = f"./{name}" if name.startswith(FORMULA_STARTS) else name
            writer.writerow((name, f"{each.mean():.8g}", f"{standard_error(each):.4g}", len(each)))


def standard_error(returns: np.ndarray) -> float:
    """The standard error of the mean of `returns`; 0 for a single one."""
    return float(returns.std(ddof=1) / np.sqrt(len(returns))) if len(returns) > 1 else 0.0
