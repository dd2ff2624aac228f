"""Settings: TOML tables, checked against the frozen dataclass that holds their defaults."""

import dataclasses
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from sopr.errors import InputError, reading, unknown
from sopr.files import check_file

type Tables = Mapping[str, Any]
type Several[T] = Annotated[tuple[T, ...], Field(min_length=1, max_length=1000)]

MAX_CONFIG_BYTES = 2**20


def read_config(path: Path | None, assignments: Iterable[str] = ()) -> dict[str, Any]:
    """A TOML file's contents, overridden by assignments such as `fqe.steps=100`."""
    config: dict[str, Any] = {}
    if path is not None:
        check_file(path, "a TOML file", MAX_CONFIG_BYTES)
        with reading(path, "a TOML file in UTF-8"):
            config = folded(tomllib.loads(path.read_text("utf-8-sig")))
    for assignment in assignments:
        config = merged(config, _assignment(assignment))
    return config


def _assignment(text: str) -> dict[str, Any]:
    key, _, value = text.partition("=")
    with reading(f"--set {text}", "table.name=value"):
        try:
            return folded(tomllib.loads(text))
        except tomllib.TOMLDecodeError:
            # A shell strips the quotes from a word.
            return folded(tomllib.loads(f"{key}='{value}'"))


def folded(table: Tables, deep: bool = True) -> dict[str, Any]:
    """`table` with its keys in lower case, and underscores for hyphens."""
    return {
        key.lower().replace("-", "_"): folded(value) if deep and isinstance(value, dict) else value
        for key, value in table.items()
    }


def merged(base: Tables, changes: Tables) -> dict[str, Any]:
    """`base` with `changes` laid over it, table by table. A change to None is no change."""
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, Mapping):
            old = result.get(key)
            result[key] = merged(old if isinstance(old, Mapping) else {}, value)
        elif value is not None:
            result[key] = value
    return result


def parse[T](kind: type[T], values: object, table: str = "") -> T:
    """Build the settings dataclass `kind` from the table called `table`."""
    assert dataclasses.is_dataclass(kind)
    prefix = f"{table}." if table else ""
    if not isinstance(values, Mapping):
        raise InputError(f"setting {table}: expected a table of settings, found {values!r}.")
    names = [prefix + field.name for field in dataclasses.fields(kind)]
    for key in values:
        if prefix + key not in names:
            raise unknown("setting", prefix + key, names)
    try:
        [settings] = _adapter(kind).validate_python([values])
    except ValidationError as error:
        first = error.errors()[0]
        name = (prefix + ".".join(map(str, first["loc"][1:2]))).rstrip(".")
        found = "" if isinstance(first["input"], Mapping) else f", found {first['input']!r}"
        problem = first["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        raise InputError(f"setting {name}: {problem}{found}.") from error
    assert isinstance(settings, kind)
    return settings


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Pydantic takes a config for a list of dataclasses, but not for a bare one.
    return TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False))
