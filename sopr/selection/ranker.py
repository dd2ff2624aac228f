"""`Ranker`: a fitted method, saved as one safetensors file in a folder."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from sopr.errors import InputError, reading
from sopr.files import atomic, check_file
from sopr.logs.checks import MAX_BYTES
from sopr.logs.log import Spaces
from sopr.method import Options, Scorer
from sopr.policies.bound import BoundPolicy, bind
from sopr.policies.load import RANKER_FILE, name_policies
from sopr.selection.learner import Learner
from sopr.selection.methods import find_method
from sopr.selection.migrations import VERSION, migrate
from sopr.selection.ranking import Ranking, make_ranking
from sopr.settings import parse

_KEY = "sopr.ranker"
_CURVES = "curves/events.out.tfevents.sopr"


def as_given(candidates: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The candidates by name, and what `Ranking.best` gives for each name."""
    named = name_policies(candidates)
    return named, {} if hasattr(candidates, "items") else named


@dataclass(eq=False, repr=False)
class Ranker:
    """Ranks candidates without the log or the labels that it was fitted on."""

    method: str
    scorer: Scorer
    spaces: Spaces
    options: Options

    def rank(self, candidates: Any) -> Ranking:
        """Rank paths, folders, functions, modules or models: a list, or a mapping from names."""
        named, given = as_given(candidates)
        return self.rank_bound(bind(named, self.spaces), given)

    def rank_bound(self, candidates: Sequence[BoundPolicy], given: dict[str, Any]) -> Ranking:
        """Rank candidates that are open and checked already."""
        names = [candidate.name for candidate in candidates]
        return make_ranking(self.method, names, self.scorer.score(candidates), given)

    def update(self, policy: Any, value: float, stderr: float = 0.0) -> Self:
        """Take in the return that `policy` had in a real trial. Only `auto` can."""
        if not isinstance(self.scorer, Learner):
            raise InputError(
                f"expected a ranker of the method auto, found {self.method}, which takes a new "
                "label only by training again."
            )
        with reading("the new label", "a return and its standard error"):
            value, stderr = float(value), float(stderr)
        if not (np.isfinite([value, stderr]).all() and stderr >= 0):
            raise InputError(
                f"expected a finite return and a standard error from 0 up, found {value}, {stderr}."
            )
        if len(bound := bind(policy, self.spaces)) != 1:
            raise InputError(f"{policy}: expected one policy for the label, found {len(bound)}.")
        self.scorer = self.scorer.learn(bound[0], value, stderr)
        return self

    def save(self, folder: str | Path) -> None:
        """Write `ranker.safetensors` into `folder`, and any training curves for TensorBoard."""
        data, arrays = self.scorer.state()
        header = {
            "version": VERSION,
            "method": self.method,
            "spaces": asdict(replace(self.spaces, source=Path(self.spaces.source).name)),
            "options": asdict(replace(self.options, device="auto")),
            "scorer": data,
        }
        with atomic(Path(folder, RANKER_FILE)) as scratch:
            ordered = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            scratch.write_bytes(save(ordered, {_KEY: json.dumps(header)}))
        if self.scorer.curves:
            self._write_curves(Path(folder, _CURVES))

    def _write_curves(self, path: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        with atomic(path) as scratch:
            with SummaryWriter(scratch.parent) as writer:
                for name, curve in self.scorer.curves.items():
                    for step, value in curve:
                        writer.add_scalar(name, value, step)
            next(scratch.parent.iterdir()).rename(scratch)

    def facts(self) -> dict[str, Any]:
        """What `sopr inspect` shows."""
        spaces = asdict(self.spaces)
        del spaces["source"]
        options = {"seed": self.options.seed, "gamma": self.options.gamma}
        return {
            "kind": "ranker",
            "method": self.method,
            **spaces,
            **options,
            **self.scorer.state()[0],
        }

    def __repr__(self) -> str:
        return f"Ranker({self.method!r}, for {self.spaces.source})"


def is_ranker(path: Path) -> bool:
    """Whether `path` is a ranker's folder, or the file in it."""
    return path.name == RANKER_FILE or (path / RANKER_FILE).exists()


def load(folder: str | Path, device: str = "auto") -> Ranker:
    """Open a saved ranker, on any device. No code from the file is run."""
    path = Path(folder) if Path(folder).is_file() else Path(folder, RANKER_FILE)
    check_file(path, "a saved ranker", MAX_BYTES)
    with reading(path, "a saved ranker"), safe_open(path, "np") as file:
        if _KEY not in (metadata := file.metadata() or {}):
            raise InputError(f"{path}: expected a saved ranker, found other tensors.")
        header = json.loads(metadata[_KEY])
        if header["version"] not in range(1, VERSION + 1):
            raise InputError(
                f"{path}: expected ranker format 1 to {VERSION}, found {header['version']}. "
                "Upgrade sopr."
            )
        options = parse(Options, header["options"] | {"device": device})
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise InputError(f"{path}: expected finite numbers, found NaN or infinity.")
        migrate(header, arrays)
        scorer = find_method(header["method"]).restore(header["scorer"], arrays, options)
        spaces = Spaces(**header["spaces"] | {"source": f"the log of the ranker {folder}"})
        return Ranker(header["method"], scorer, spaces, options)
