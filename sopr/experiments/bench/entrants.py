"""What competes in a benchmark: methods, controls, and either under other settings."""

from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sopr.errors import InputError
from sopr.experiments.bench.fingerprint import fingerprint
from sopr.experiments.bench.settings import BenchSettings
from sopr.files import digest
from sopr.method import Method
from sopr.policies.load import LOADERS
from sopr.selection.methods import METHODS, method_name, spelled, split_config
from sopr.settings import Tables, merged, parse

CONTROLS = {
    name: f"sopr.experiments.bench.controls:{name.upper()}"
    for name in ("random", "closeness", "kernel")
} | {
    f"no-{part}": f"sopr.experiments.bench.ablations:NO_{part.upper()}"
    for part in ("labels", "support", "estimator")
}


@dataclass(frozen=True, eq=False)
class Entrant:
    """A method under a name, with where its code is and the settings that it runs with."""

    name: str
    source: str
    tables: Tables

    @property
    def method(self) -> Method:
        """The method."""
        method: Method = resolve_name(self.source)
        return method

    @property
    def key(self) -> str:
        """A key for its code, for the code that opens and tries policies, and for the settings."""
        tables = self.method.tables.items()
        settings: list[object] = [
            parse(kind, self.tables.get(name, {}), name) for name, kind in tables
        ]
        sources = (self.source, "sopr.experiments.bench.trials", *(x for _, x in LOADERS.values()))
        code = [fingerprint(source.partition(":")[0]) for source in sources]
        return digest(self.source, code, settings)


def make_entrants(settings: BenchSettings, tables: Tables, config: Path) -> list[Entrant]:
    """The config's methods, then its variants."""
    known = METHODS | CONTROLS
    changes: dict[str, dict[str, Any]] = {spelled(name): {} for name in settings.methods}
    changes |= {spelled(name): change for name, change in settings.variants.items()}
    entrants = []
    for name, change in changes.items():
        method = method_name(str(change.get("method", name)), known)
        own = {key: value for key, value in change.items() if key != "method"}
        if split_config(own)[1] != own:
            raise InputError(f"{config}, variant {name}: expected tables, found other settings.")
        entrants.append(Entrant(name, known[method], merged(tables, own)))
    return entrants
