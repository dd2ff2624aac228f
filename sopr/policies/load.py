"""From paths, folders, import names and objects to named policies."""

import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from sopr.errors import InputError, reading
from sopr.files import check_file
from sopr.policies.pickles import MAX_POLICY_BYTES
from sopr.policies.protocol import Policy
from sopr.policies.python import from_object, import_policy
from sopr.policies.vecnormalize import STATISTICS_NAME

LOADERS = {
    ".safetensors": ("a sopr policy", "sopr.policies.native:load_native"),
    ".zip": ("a Stable-Baselines3 zip", "sopr.policies.sb3:load_sb3"),
    ".pkl": ("a DOPE policy", "sopr.policies.dope:load_dope"),
    ".d3": ("a d3rlpy policy", "sopr.policies.d3rlpy:load_d3rlpy"),
    ".onnx": ("an ONNX graph", "sopr.policies.onnx:load_onnx"),
    ".npy": ("a table of probabilities", "sopr.policies.tabular:load_tabular"),
}
RANKER_FILE = "ranker.safetensors"
MAX_DEPTH = 16
MAX_POLICIES = 100_000
# Probably policies, so a folder's are refused by name and not passed over.
_BARE_WEIGHTS = (".pt", ".pth", ".ckpt")
_SIDE_FILE = re.compile(rf"^\.|replay_buffer|^train_eval_metrics\.zip$|^{RANKER_FILE}$")
_IMPORT_NAME = re.compile(r"[^\W\d][\w.]+:[^\W\d][\w.]*")


def load_policy(source: Any, name: str = "the policy") -> Policy:
    """Open a policy file or a `package.module:name`, or wrap a function, module or model."""
    if not isinstance(source, str | PathLike):
        return from_object(source, name)
    path = Path(source)
    is_file = path.exists() or path.suffix.lower() in LOADERS
    # Only a string that a user typed may name code. Paths also come from files, such as labels.
    if isinstance(source, str) and not is_file and _IMPORT_NAME.fullmatch(source):
        return import_policy(source)
    check_file(path, "a policy", MAX_POLICY_BYTES)
    if path.suffix.lower() not in LOADERS:
        raise InputError(
            f"{path}: expected a policy ({', '.join(LOADERS)}), "
            f"found {path.suffix or 'no suffix'}. "
            "Export the network to ONNX, or wrap it in a function and pass package.module:name."
        )
    expected, loader = LOADERS[path.suffix.lower()]
    load = resolve_name(loader)
    with reading(path, expected):
        policy: Policy = load(path)
    return policy


def name_policies(sources: Any) -> dict[str, Any]:
    """Each policy under its name, with folders expanded. Nothing is opened yet.

    A path is named as given, a mapping's values by their keys, and other objects by position.
    """
    if isinstance(sources, Mapping):
        named = {str(name): source for name, source in sources.items()}
    else:
        one_table = getattr(sources, "ndim", None) == 2
        single = isinstance(sources, str | PathLike) or callable(sources) or one_table
        if single or not isinstance(sources, Iterable):
            sources = [sources]
        named = {}
        for index, source in enumerate(sources):
            if not isinstance(source, str | PathLike):
                named[f"policy {index}"] = source
                continue
            for each in _folder(Path(source)) if Path(source).is_dir() else [source]:
                if str(each) in named:
                    raise InputError(f"{each}: expected each policy once, found this one twice.")
                named[str(each)] = each
    if not 0 < len(named) <= MAX_POLICIES:
        raise InputError(f"expected 1 to {MAX_POLICIES:,} policies, found {len(named):,}.")
    return named


def _folder(folder: Path) -> list[Path]:
    found = sorted(_walk(folder, MAX_DEPTH), key=_natural)
    if not found:
        raise InputError(f"{folder}: expected policies ({', '.join(LOADERS)}), found none.")
    return found


def _natural(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    if not depth:
        raise InputError(f"{folder}: expected folders at most {MAX_DEPTH} deep, found more.")
    for path in folder.iterdir():
        if _is_side_file(path):
            continue
        if path.is_dir():
            yield from _walk(path, depth - 1)
        elif path.suffix.lower() in (*LOADERS, *_BARE_WEIGHTS):
            yield path


def _is_side_file(path: Path) -> bool:
    if path.is_dir():  # hidden, or a zip's unpacked copy, as on the Hugging Face hub
        unpacked = (path / "policy.pth").exists() and Path(f"{path}.zip").exists()
        return path.name.startswith((".", "__")) or unpacked
    if path.name.endswith(".log_prob.onnx"):
        return path.with_name(path.name.replace(".log_prob.", ".sampler.")).exists()
    statistics = STATISTICS_NAME.search(path.stem) or path.with_suffix(".zip").exists()
    return bool(_SIDE_FILE.search(path.name) or (path.suffix == ".pkl" and statistics))
