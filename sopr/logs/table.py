"""CSV and Parquet logs: one row a step, with episodes in any order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from sopr.delimited import LINE, find_header, fold, read_blocks
from sopr.errors import InputError
from sopr.files import check_size
from sopr.logs.checks import MAX_BYTES, check_steps
from sopr.logs.columns import EXPECTED, VECTORS, check_roles, find_roles
from sopr.logs.log import Log
from sopr.logs.settings import LogSettings

_FLAGS = ("terminal", "timeout")
_TRUE, _FALSE = ["1", "1.0", "1,0", "true", "t", "yes"], ["0", "0.0", "0,0", "false", "f", "no"]
_KEYS = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "next_obs": "next_observations",
    "propensity": "propensities",
    "log_prob": "log_probs",
}
_PARQUET_BLOCK = 2**20


def read_csv(path: Path, settings: LogSettings) -> Log:
    """Read delimited text."""
    header = find_header(path, lambda names: len(find_roles(names, settings)) > 1, EXPECTED)
    check_roles(header.names, settings, path)
    roles = find_roles(header.names, settings)
    kinds = {name: _kind(role) for role, names in roles.items() for name in names}
    return _assemble(read_blocks(header, kinds), roles, settings, path, "line")


def read_parquet(path: Path, settings: LogSettings) -> Log:
    """Read Parquet, where a vector may also be one column of lists."""
    table = pl.scan_parquet(path, glob=False)
    schema = table.collect_schema()
    names = [fold(name) for name in schema]
    check_roles(names, settings, path)
    roles = find_roles(names, settings)
    used = {name for group in roles.values() for name in group}
    table = table.select(pl.col(name).alias(fold(name)) for name in schema if fold(name) in used)
    steps = table.select(pl.len()).collect().item()
    check_steps(steps, path)
    check_size(path, 4 * steps * len(used), MAX_BYTES)
    blocks = (
        table.slice(start, _PARQUET_BLOCK).collect().with_row_index(LINE, start + 1)
        for start in range(0, steps, _PARQUET_BLOCK)
    )
    return _assemble(blocks, roles, settings, path, "row")


def _kind(role: str) -> pl.DataType:
    if role in ("episode", *_FLAGS):
        return pl.String()
    return pl.Float32() if role in (*VECTORS, "reward") else pl.Float64()


def _assemble(
    blocks: Iterable[pl.DataFrame],
    roles: Mapping[str, list[str]],
    settings: LogSettings,
    path: Path,
    unit: str,
) -> Log:
    parts: dict[str, list[np.ndarray]] = defaultdict(list)
    episodes = []
    steps = 0
    for block in filter(len, blocks):
        check_steps(steps := steps + len(block), path)
        episodes.append(_filled(block, roles["episode"][0], path, unit).rle())
        for role, names in roles.items():
            if role in _FLAGS:
                parts[role].append(_flags(block, names[0], path, unit))
            elif role != "episode":
                parts[role].append(_matrix(block, names, _kind(role), path, unit))
    check_steps(steps, path)
    arrays = {role: _joined(parts.pop(role)) for role in list(parts)}

    runs = pl.concat(episodes).struct.unnest()
    ids = runs["value"].str.strip_chars() if runs["value"].dtype == pl.String else runs["value"]
    known = ids.unique(maintain_order=True)
    numbers = ids.replace_strict(known, pl.int_range(len(known), eager=True, dtype=pl.Int32))
    episode = np.repeat(numbers.to_numpy(), runs["len"].to_numpy())
    step = arrays.pop("step")[:, 0] if "step" in arrays else None
    if (order := _order(episode, step)) is not None:
        episode, step = episode[order], None if step is None else step[order]
        for role in arrays:
            arrays[role] = arrays[role][order]

    last = np.append(episode[1:] != episode[:-1], True)
    for wrong, expected in _faults(last, step, arrays):
        if wrong.any():
            name = known[int(episode[wrong.argmax()])]
            raise InputError(f"{path}, episode {name}: expected {expected}.")
    notes = []
    if "terminal" in arrays:
        terminals = arrays["terminal"]
    elif "timeout" in arrays:
        terminals = last & ~arrays["timeout"]
    else:
        lengths = np.bincount(episode)
        terminals = last & np.repeat(lengths < lengths.max(), lengths)
        notes.append("No terminal or timeout column: only the longest episodes count as cut.")
    return Log.from_arrays(
        {key: arrays[role] for role, key in _KEYS.items() if role in arrays}
        | {"terminals": terminals, "timeouts": last},
        discrete=settings.discrete,
        source=str(path),
    ).noting(*notes)


def _order(episode: np.ndarray, step: np.ndarray | None) -> np.ndarray | None:
    """The rows sorted by episode, then step; None if they are in that order already."""
    backwards = episode[1:] < episode[:-1]
    if step is not None:
        backwards |= (episode[1:] == episode[:-1]) & (step[1:] < step[:-1])
    if not backwards.any():
        return None
    return np.lexsort((episode,) if step is None else (step, episode))


def _faults(
    last: np.ndarray, step: np.ndarray | None, arrays: Mapping[str, np.ndarray]
) -> Iterable[tuple[np.ndarray, str]]:
    """Rows that would pair a step with one that did not follow it."""
    if step is not None and not last.all():
        gaps, inside = np.diff(step), ~last[:-1]
        yield inside & ~(gaps > 0), "each step once, found a repeat"
        stride = gaps.min(where=inside, initial=np.inf)
        yield inside & (gaps > 1.5 * stride), "evenly spaced steps, found a gap"
    for role in _FLAGS:
        if role in arrays:
            yield arrays[role] & ~last, f"{role} to be true on its last step only, found it earlier"


def _filled(block: pl.DataFrame, name: str, path: Path, unit: str) -> pl.Series:
    if block[name].has_nulls():
        line = block.filter(pl.col(name).is_null())[LINE][0]
        raise InputError(f"{path}, {unit} {line}: expected a value under {name}, found none.")
    return block[name]


def _flags(block: pl.DataFrame, name: str, path: Path, unit: str) -> np.ndarray:
    cells = _filled(block, name, path, unit)
    if cells.dtype == pl.Boolean:
        return cells.to_numpy()
    cells = cells.cast(pl.String)
    true = []
    for cell in cells.unique():
        if (word := cell.strip().lower()) in _TRUE:
            true.append(cell)
        elif word not in _FALSE:
            line = block.filter(cells == cell)[LINE][0]
            raise InputError(
                f"{path}, {unit} {line}: expected true or false under {name}, found {cell[:40]!r}."
            )
    return cells.is_in(true).to_numpy()


def _matrix(
    block: pl.DataFrame, names: list[str], kind: pl.DataType, path: Path, unit: str
) -> np.ndarray:
    columns = [_filled(block, name, path, unit) for name in names]
    if columns[0].dtype.is_nested():
        return np.column_stack(
            [each.cast(pl.Array(kind, len(each[0]))).to_numpy() for each in columns]
        )
    return pl.DataFrame(columns).cast(kind).to_numpy()


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Concatenate, freeing each part once it is copied, so that no array is ever held twice."""
    if len(parts) == 1:
        return parts[0]
    end = sum(map(len, parts))
    whole = np.empty((end, *parts[0].shape[1:]), parts[0].dtype)
    while parts:
        part = parts.pop()
        whole[end - len(part) : end] = part
        end -= len(part)
    return whole
