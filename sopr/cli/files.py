"""`sopr inspect` and `sopr act`."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sopr.cli.flags import Flags, Json, show
from sopr.errors import reading
from sopr.files import atomic, check_file, check_output


def inspect(file: str, /, *, json: Json = False, flags: Flags = Flags()) -> None:
    """Show what a log, a policy, a folder of policies, labels or a ranker holds.

    Example: sopr inspect hopper.hdf5

    Parameters
    ----------
    file
        Anything that the other commands read.
    """
    settings = flags.settings()
    facts = _facts(file, settings)

    from sopr.report.terminal import facts_text

    parts = facts["policies"] if facts["kind"] == "policies" else [facts]
    show(json, facts, "\n\n".join(map(facts_text, parts)))


def _facts(file: str, settings: dict[str, Any]) -> dict[str, Any]:
    from sopr.logs.read import READERS, is_dataset_name, is_minari, read_log
    from sopr.selection.methods import split_config

    path = Path(file)
    if path.suffix.lower() in READERS or is_dataset_name(file) or is_minari(path):
        from sopr.policies.labels import is_labels, read_labels

        if is_labels(path):
            policies, labels = read_labels(path)
            values = labels.values if labels.are_returns else -labels.values
            by_name = dict(zip(map(str, policies), values.tolist(), strict=True))
            return {"kind": "labels", "returns" if labels.are_returns else "ranks": by_name}
        options, _ = split_config(settings)
        log = read_log(file, **settings.get("log", {}))
        return log.truncated(options.horizon or len(log)).facts(options.gamma)

    from sopr.policies.load import load_policy, name_policies
    from sopr.selection.ranker import is_ranker, load

    if is_ranker(path):
        return load(path, "cpu").facts()
    each = []
    for name, source in name_policies(file).items():
        policy = load_policy(source)
        each.append({"kind": "policy", "policy": name, **asdict(policy.signature), **policy.facts})
    return {"kind": "policies", "policies": each} if path.is_dir() else each[0]


def act(policy: str, /, *, observations: Path, out: Path, json: Json = False) -> None:
    """Write a policy's deterministic actions, exactly as the methods see them.

    Example: sopr act model.zip --observations X.npy --out A.npy

    Parameters
    ----------
    policy
        A policy file, or package.module:name.
    observations
        A .npy with one observation a row.
    out
        The .npy to write.
    """
    check_output(out, [policy, observations])

    import numpy as np

    from sopr.logs import checks
    from sopr.policies.bound import check_observation_size, checked_act, in_chunks
    from sopr.policies.load import load_policy
    from sopr.report.printable import printable

    check_file(observations, "a .npy of observations", checks.MAX_BYTES)
    with reading(observations, "a .npy of observations"):
        stored: np.ndarray = np.lib.format.open_memmap(observations, "r")
    loaded = load_policy(policy)
    if stored.ndim == 1 and loaded.signature.observation_size == len(stored) > 1:
        stored = stored[None]
    # The stored precision is kept: some normalisation works in float64.
    rows = checks.numbers(stored, "observations", None, stored.dtype.type, str(observations))
    check_observation_size(loaded, policy, rows.shape[1], observations)
    actions = in_chunks(lambda chunk: checked_act(loaded, policy, chunk), rows)
    with atomic(out) as scratch, scratch.open("wb") as file:
        np.save(file, actions)
    text = f"Wrote actions of shape {actions.shape} to {printable(str(out))}."
    show(json, {"out": str(out), "shape": actions.shape}, text)
