"""Finding and reading the `VecNormalize` statistics that a Stable-Baselines3 zip depends on."""

import glob
import io
import re
from pathlib import Path

import numpy as np
import torch
import yaml

from sopr.errors import InputError, reading
from sopr.files import check_file
from sopr.policies.layers import Layer, clip
from sopr.policies.pickles import MAX_POLICY_BYTES, to_array, unpickle

STATISTICS_NAME = re.compile(r"vec[_-]?norm", re.IGNORECASE)
# Zips that one run leaves beside its model.
_KIN = ("best_model", "final_model", "train_eval_metrics")
_EXPECTED = "VecNormalize statistics"


def find_statistics(path: Path, used: bool | None) -> Path | None:
    """The statistics for the zip at `path`. `used` is whether the zip shows it had any, if it can.

    Statistics named after the zip are its own. Those that only share its folder are taken unless
    the zip shows that it had none.
    """
    folder, stem = path.parent, path.stem
    beside = sorted(p for p in folder.glob("*.pkl") if STATISTICS_NAME.search(p.stem))
    own = [folder / stem / "vecnormalize.pkl", folder / f"{stem}.pkl"]
    own += [p for p in beside if _owner(p) == stem]
    if found := next((p for p in own if p.is_file()), None):
        return found
    if used is False:
        return None
    # The RL Zoo keeps one set of statistics, and its config, in a folder named after the task.
    configs = [p for p in folder.glob("*/config.yml") if (p.parent / "args.yml").exists()]
    configs = list(folder.glob(f"{glob.escape(stem)}/config.yml")) or configs
    shared = [p for p in beside if not _is_anothers(p)]
    series = re.sub(r"\d+_steps$", "", stem)
    others = [
        p for p in folder.glob("*.zip") if not p.stem.startswith(series) and p.stem not in _KIN
    ]
    if len(shared) == 1 and used is None and others and stem not in _KIN:
        raise InputError(
            f"{path}: cannot tell whether it was trained behind {shared[0].name}, which may belong "
            f"to {others[0].name}. Name the statistics after their zip: NAME_vecnormalize.pkl."
        )
    shared += [p for c in configs if (p := c.with_name("vecnormalize.pkl")).is_file()]
    if len(shared) == 1:
        return shared[0]
    siblings = series != stem and any(_owner(p).startswith(series) for p in beside)
    if shared or used or siblings or any(map(_normalises, configs)):
        raise InputError(
            f"{path}: expected one file of {_EXPECTED}, without which it acts wrongly, found "
            f"{', '.join(p.name for p in shared) or 'none'}. "
            f"Put its own beside it as {stem}_vecnormalize.pkl."
        )
    return None


def _owner(statistics: Path) -> str:
    """`model_vecnormalize_500_steps.pkl` belongs to `model_500_steps`."""
    return re.sub(r"(?i)[_.-]?vec[_-]?norm(alize)?", "", statistics.stem).strip("_.-")


def _is_anothers(statistics: Path) -> bool:
    owner = _owner(statistics)
    return owner.endswith("_steps") or (statistics.parent / f"{owner}.zip").exists()


def _normalises(config: Path) -> bool:
    """Whether an RL Zoo `config.yml` turns on the normalisation of observations."""
    with reading(config, "an RL Zoo config"):
        # The base loader gives only strings, lists and dictionaries, whatever tags the file has.
        stored = yaml.load(config.read_bytes(), yaml.BaseLoader)
        value = (stored if isinstance(stored, dict) else dict(stored[0])).get("normalize", "false")
    return not re.search(r"(?i)^false$|norm_obs\W+false", str(value))


def read_statistics(path: Path, size: int) -> list[Layer]:
    """The layers that normalise `size` observation values as `VecNormalize` did."""
    check_file(path, _EXPECTED, MAX_POLICY_BYTES)
    with reading(path, _EXPECTED):
        state = unpickle(io.BytesIO(path.read_bytes()), path).state
        if not state["norm_obs"]:
            return []
        mean, var = (to_array(state["obs_rms"].state[key]) for key in ("mean", "var"))
        if mean.size != size:
            raise InputError(f"{path}: expected statistics of {size} values, found {mean.size}.")
        std = np.sqrt(var + to_array(state["epsilon"]))
        bound = float(to_array(state["clip_obs"]))
    moments = (torch.tensor(mean.ravel()), torch.tensor(std.ravel()))
    return [Layer("standardise", moments), clip(-bound, bound)]
