"""Delimited text as people type and export it: find the header, then read numbers exactly."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from sopr.errors import InputError

MAX_TITLE_LINES = 50
_MAX_LINE = 2**20
_BLOCK_BYTES = 2**24
_SEPARATORS = (",", ";", "\t", "|")
LINE = "line number"
"""The column that holds each row's line in the file. No folded name has a space in it."""


def fold(name: str) -> str:
    """A column's name without regard to letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclass(frozen=True)
class Header:
    """A file's folded column names, its separator, and the line (from 1) that holds them."""

    path: Path
    names: list[str]
    separator: str
    line: int


def find_header(path: Path, fits: Callable[[list[str]], bool], expected: str) -> Header:
    """The first line that `fits` under some separator. Titles and blank lines may precede it."""
    widest: list[str] = []
    with path.open(encoding="utf-8-sig") as file:
        lines = islice(iter(lambda: file.readline(_MAX_LINE), ""), MAX_TITLE_LINES + 1)
        for number, line in enumerate(lines, 1):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                names = [fold(cell) for cell in cells]
                if fits(names):
                    return Header(path, names, separator, number)
                widest = max(widest, [cell for cell in cells if cell], key=len)
    found = ", ".join(widest)[:200] or "no columns"
    raise InputError(f"{path}: expected a header with {expected}, found: {found}")


def read_blocks(header: Header, kinds: Mapping[str, pl.DataType]) -> Iterator[pl.DataFrame]:
    """The columns in `kinds`, and `LINE`, block by block, without the empty rows."""
    for name in kinds:
        if header.names.count(name) > 1:
            raise InputError(f"{header.path}: expected one column called {name}, found several.")
    line = header.line + 1
    with header.path.open("rb") as stored:
        # Spreadsheets on a Mac can end lines with CR alone.
        mac = b"\r" in stored.readline(_MAX_LINE).rstrip(b"\r\n")
        stored.seek(0)
        file = io.BytesIO(stored.read().replace(b"\r", b"\n")) if mac else stored
        for _ in range(header.line):
            file.readline()
        titles = header.separator.join(
            name if name in kinds else f"unused {index}" for index, name in enumerate(header.names)
        )
        while block := file.read(_BLOCK_BYTES):
            parts = [titles.encode(), b"\n", block, file.readline()]
            if sum(part.count(b'"') for part in parts if b'"' in part) % 2:
                for rest in file:  # a quoted cell runs over the block's end
                    parts.append(rest)
                    if rest.count(b'"') % 2:
                        break
            frame, lines = _parse(b"".join(parts), header, kinds, line)
            line += lines
            yield frame


def _parse(
    text: bytes, header: Header, kinds: Mapping[str, pl.DataType], line: int
) -> tuple[pl.DataFrame, int]:
    def read(types: Mapping[str, pl.DataType]) -> pl.DataFrame:
        frame = pl.read_csv(
            text, separator=header.separator, schema_overrides=dict(types), infer_schema=False
        )
        return frame.select(*kinds).with_row_index(LINE, line)

    # What fails here is read as text below, to mend the cell or to name it. So is a short table
    # with semicolons, where 1.200 may be twelve hundred.
    if header.separator != ";" or len(text) > _MAX_LINE:
        with suppress(pl.exceptions.ComputeError):
            frame = read(kinds)
            if not any(frame.null_count().row(0)):
                return frame, len(frame)
    try:
        frame = read({})
    except pl.exceptions.PolarsError as error:
        if "more fields" not in str(error):
            raise
        raise InputError(
            f"{header.path}: expected {len(header.names)} cells in each row, found a longer row."
        ) from error
    lines = len(frame)
    cells = pl.col(*kinds)
    frame = frame.with_columns(cells.str.strip_chars().str.strip_chars('"').replace("", None))
    frame = frame.filter(pl.any_horizontal(cells.is_not_null()))
    return frame.with_columns(
        _numbers(frame, name, header).cast(kind) for name, kind in kinds.items() if kind.is_float()
    ), lines


def _numbers(frame: pl.DataFrame, name: str, header: Header) -> pl.Series:
    text = frame[name].str.replace("−", "-").str.replace_all(r"(\d)[\s'’](\d{3})\b", "$1$2")
    # Both marks in one number settle which is the decimal one.
    both = text.str.contains(r"^[+-]?\d{1,3}(,\d{3})+\.\d+$|^[+-]?\d{1,3}(\.\d{3})+,\d+$")
    text = text.zip_with(~both, text.str.replace_all(r"[.,](\d{3})\B|[.,](\d{3}[.,])", "$1$2"))
    text = text.zip_with(~both, text.str.replace(r"[.,](\d+[.,])", "$1"))
    grouped = text.str.contains(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
    comma, point = text.str.contains(",", literal=True), text.str.contains(".", literal=True)
    decimal_comma = (comma & ~grouped).any()
    decimal_point = (point & ~grouped).any() or (header.separator != ";" and not decimal_comma)
    unclear = grouped & ((comma & (not decimal_comma)) | (point & (not decimal_point)))
    numbers = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    for wrong, advice in (
        (numbers.is_null() & text.is_not_null(), ""),
        (
            unclear,
            ", where the mark may group thousands or start decimals. Drop it, or add a decimal",
        ),
    ):
        if wrong.any():
            row = frame.filter(wrong).row(0, named=True)
            raise InputError(
                f"{header.path}, line {row[LINE]}: expected a number under {name}, "
                f"found {row[name][:40]!r}{advice}."
            )
    return numbers
