"""Collecting a zoo: one SAC run, its snapshots and their labels."""

import json
import shutil
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from stable_baselines3.common.save_util import data_to_json
from threadpoolctl import threadpool_limits

from sopr.errors import InputError, reading
from sopr.files import atomic, check_output
from sopr.method import Options
from sopr.policies.bound import BoundPolicy, bind
from sopr.policies.labels import write_labels
from sopr.policies.native import save_policy
from sopr.policies.sb3 import rebuild
from sopr.progress import progress
from sopr.zoo.label import label
from sopr.zoo.sac import make_sac, train_sac
from sopr.zoo.settings import CollectSettings, LabelSettings
from sopr.zoo.simulator import Simulator

_LIBRARIES = ("gymnasium", "mujoco", "stable-baselines3", "torch")


def collect(
    env: str, out: Path, settings: CollectSettings, labelling: LabelSettings, options: Options
) -> Path:
    """Fill `out` with a zoo, going on from where an earlier call stopped; return its labels."""
    simulator = Simulator(env, options.horizon)
    spaces = simulator.spaces()
    if spaces.discrete:
        raise InputError(
            f"{env}: expected continuous actions, which SAC needs, found discrete ones."
        )
    labels, work = out / "labels.csv", out / ".training"
    run = {"env": env, "seed": options.seed, "gamma": options.gamma, "horizon": options.horizon}
    _claim(out, run | {"collect": asdict(settings), "label": asdict(labelling)})
    if not labels.exists():
        returns: dict[Path, Path] = {}
        waiting: deque[Path] = deque()

        def unlabelled() -> Iterator[BoundPolicy]:
            for path in _snapshots(simulator, out, work, settings, options):
                returns[path] = work / f"{path.stem}.npy"
                if not returns[path].exists():
                    waiting.append(path)
                    yield from bind(path, spaces)

        # Other cores label each snapshot while this one trains on.
        for result in label(simulator, unlabelled(), labelling, options, settings.snapshots):
            with atomic(returns[waiting.popleft()]) as scratch:
                np.save(scratch, result)
        write_labels(labels, list(returns), map(np.load, returns.values()))
    shutil.rmtree(work, ignore_errors=True)
    return labels


def _claim(out: Path, run: dict[str, object]) -> None:
    """Write the provenance into an empty folder, or check that it is this run's."""
    path = out / "provenance.json"
    check_output(path)
    if path.exists():
        with reading(path, "a zoo's provenance"):
            stored = json.loads(path.read_bytes())["run"]
        for key, value in json.loads(json.dumps(run)).items():
            if stored.get(key) != value:
                raise InputError(
                    f"{out}: expected this run's {key}, {value}, found a run with "
                    f"{stored.get(key)}. Repeat those settings, or choose another --out."
                )
        return
    if any(not entry.name.startswith(".") for entry in out.glob("*")):
        raise InputError(f"{out}: expected an empty folder or a zoo to resume, found other files.")
    libraries = {name: version(name) for name in _LIBRARIES}
    with atomic(path) as scratch:
        provenance = {"algorithm": "SAC", "run": run, "libraries": libraries}
        scratch.write_text(json.dumps(provenance, indent=2) + "\n")


def _snapshots(
    simulator: Simulator, out: Path, work: Path, settings: CollectSettings, options: Options
) -> Iterator[Path]:
    model = make_sac(simulator, settings, options)
    described = ("policy_class", "policy_kwargs", "observation_space", "action_space")
    data = json.loads(data_to_json({key: getattr(model, key) for key in described}))
    # Networks this small train no faster on more threads.
    with threadpool_limits(1), progress("Training SAC", settings.steps) as advance:
        actors: Iterable[Path] = train_sac(model, settings, options.seed, work, advance)
        count = -(-settings.steps // settings.interval)
        if settings.until is not None:  # only the run's end tells which are evenly spaced
            count = len(actors := list(actors))
        chosen = set(np.linspace(0, count - 1, settings.snapshots).round().tolist())
        for actor in (actor for index, actor in enumerate(actors) if index in chosen):
            step = int(actor.stem)
            policy = rebuild(data, {f"actor.{k}": v for k, v in load_file(actor).items()})
            origin = {"algorithm": "sac", "env": simulator.env, "step": step}
            save_policy(
                replace(policy, origin=origin), path := out / f"step_{step:07d}.safetensors"
            )
            yield path
