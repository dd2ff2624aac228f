"""The methods by name, and the settings tables that they read."""

from collections.abc import Collection, Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from sopr.errors import unknown
from sopr.logs.settings import LogSettings
from sopr.method import Method, Options
from sopr.settings import Tables, parse

AUTO = "auto"
# Named, not imported: a saved ranker loads only its own method.
METHODS = {
    AUTO: "sopr.selection.auto.scorer:AUTO",
    "sopr-t": "sopr.supervised.fit:SOPR_T",
    "sopr-mlp": "sopr.supervised.fit:SOPR_MLP",
    "is": "sopr.estimators.importance:IS",
    "wis": "sopr.estimators.importance:WIS",
    "pdis": "sopr.estimators.importance:PDIS",
    "wpdis": "sopr.estimators.importance:WPDIS",
    "fqe": "sopr.estimators.fqe:FQE",
    "dr": "sopr.estimators.doubly_robust:DR",
    "wdr": "sopr.estimators.doubly_robust:WDR",
    "model": "sopr.estimators.model:MODEL",
    "dualdice": "sopr.estimators.dualdice:DUALDICE",
}


def spelled(typed: str) -> str:
    """A name in our spelling."""
    return typed.strip().lower().replace("_", "-")


def method_name(typed: str, known: Collection[str] = METHODS) -> str:
    """The known method that was meant."""
    if (name := spelled(typed)) not in known:
        raise unknown("method", typed, known)
    return name


def find_method(name: str) -> Method:
    """The method called `name`."""
    method: Method = resolve_name(METHODS[name])
    return method


def method_tables() -> Iterator[tuple[str, type]]:
    """Each table that a method reads, with its dataclass."""
    return (table for name in METHODS for table in find_method(name).tables.items())


def split_config(
    config: Tables, others: Mapping[str, type] | None = None
) -> tuple[Options, dict[str, Any]]:
    """Check all of `config`; return its options and its tables. `others` are a command's own."""
    others = {"log": LogSettings, **(others or {})}
    tables = {key: value for key, value in config.items() if isinstance(value, Mapping)}
    for name, values in tables.items():
        kind = others.get(name) or next((k for table, k in method_tables() if table == name), None)
        if kind is None:
            raise unknown("settings table", name, [*dict(method_tables()), *others])
        parse(kind, values, name)
    method_name(str(config.get("method", AUTO)))
    options = parse(Options, {k: v for k, v in config.items() if k not in (*tables, "method")})
    _ = options.torch_device
    return options, tables
