"""Test Set I: `python -m benchmarks.policies.offline D3RLPY_PYTHON ENV...`.

BEAR's and CRR's `predict` draws actions and lets a critic choose. What is kept and labelled here is
each algorithm's actor, acting by its mean.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from sopr.experiments.held_out import split_zoo
from sopr.experiments.recipes import recorded_log, recorders
from sopr.policies.distributions import Box
from sopr.policies.layers import Layer, linear, numbered
from sopr.policies.native import save_policy
from sopr.policies.network import NetworkPolicy

RUNS = [
    ("crr", "expert", [128, 128], "relu"),
    ("cql", "expert", [96, 96, 96], "relu"),
    ("bear", "medium", [64, 64], "tanh"),
    ("crr", "medium-replay", [64, 64, 64], "tanh"),
    ("cql", "medium", [128, 64], "tanh"),
    ("bear", "medium-expert", [128, 96], "relu"),
]
STOPS = (500, 2500)


def actor(path: Path, activation: str, origin: dict) -> NetworkPolicy:
    weights = {name: torch.tensor(array).float() for name, array in np.load(path).items()}
    body = [Layer("standardise", (weights["mean"], weights["std"]))]
    for name in numbered(weights, "_encoder._layers"):
        body += [linear(weights, name), Layer(activation)]
    box = Box(torch.tensor(-1.0), torch.tensor(1.0), squash=True)
    return NetworkPolicy(body, [linear(weights, "_mu")], box, origin=origin)


def train(python: str, env: str) -> None:
    labelled, _ = split_zoo(env)
    for seed, (algorithm, recipe, hidden, activation) in enumerate(RUNS):
        name = f"checkpoints/offline/{env}/{algorithm}_{recipe}"
        if Path(f"{name}_{STOPS[-1]}.safetensors").exists():
            continue
        log = recorded_log(env, recorders(recipe, labelled.paths, labelled.labels.values), 200_000)
        script = Path(__file__).with_name("run_d3rlpy.py")
        with tempfile.TemporaryDirectory() as folder:
            arguments = [log, algorithm, json.dumps(hidden), activation, seed, folder, *STOPS]
            subprocess.run([python, script, *map(str, arguments)], check=True, stdout=sys.stderr)
            for step in STOPS:
                origin = {"algorithm": algorithm, "env": env, "log": recipe, "step": step}
                policy = actor(Path(folder, f"{step}.npz"), activation, origin)
                save_policy(policy, f"{name}_{step}.safetensors")


if __name__ == "__main__":
    for each in sys.argv[2:]:
        train(sys.argv[1], each)
