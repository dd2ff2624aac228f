"""The estimators' accuracy, time and memory on tasks that need networks, at default settings.

python -m benchmarks.estimators pendulum cartpole
"""

import time
from functools import cache

import cyclopts
import numpy as np
import torch

import sopr
from benchmarks.measure import apart
from sopr.experiments import held_out
from sopr.files import cache_folder
from sopr.method import Options
from sopr.policies.bound import bind
from sopr.policies.layers import Layer
from sopr.policies.network import NetworkPolicy
from sopr.settings import read_config
from sopr.zoo.collect import collect
from sopr.zoo.label import label
from sopr.zoo.record import record
from sopr.zoo.settings import CollectSettings, LabelSettings
from sopr.zoo.simulator import Simulator
from tests.tasks import gain_network, linear_log, linear_value

FAMILY = ("is", "wis", "pdis", "wpdis")
METHODS = (*FAMILY, "fqe", "dr", "wdr", "model", "dualdice")


def linear():
    gains = np.linspace(0, 0.9, 10)
    return linear_log(5000), [gain_network(g) for g in gains], [linear_value(g) for g in gains]


def pendulum():
    """Twenty SAC snapshots: every other one records the log, and the rest are the candidates."""
    settings = CollectSettings(steps=7200, snapshots=20, hidden=(64, 64))
    labels = collect(
        "Pendulum-v1", cache_folder() / "pendulum", settings, LabelSettings(), Options()
    )
    paths, returns = sopr.read_labels(labels)
    return (
        held_out.recorded_log("Pendulum-v1", paths[::2], 50_000, 0),
        paths[1::2],
        returns.values[1::2],
    )


def cartpole():
    """Linear controllers of mixed quality: ten record the log, and ten are the candidates."""
    rng, simulator = np.random.default_rng(0), Simulator("CartPole-v1")
    gains = torch.tensor(rng.normal([0, 0.3, 8, 1], [1, 1, 12, 1.2], (20, 4))).float()
    heads = [Layer("linear", (torch.stack([-g, g]), torch.zeros(2))) for g in gains]
    policies = [NetworkPolicy([], [head], None, softmax=True) for head in heads]
    bound = bind(policies, simulator.spaces())
    returns = [each.mean() for each in label(simulator, bound[10:], LabelSettings(40), Options())]
    return record(simulator, bound[:10], 50_000, 0), policies[10:], returns


def hopper():
    """A million steps from the labelled snapshots; the candidates are the held-out ten."""
    split = held_out.split_zoo("Hopper-v5")
    log = held_out.recorded_log(split.env, split.labelled, 1_000_000, 0)
    return log, split.test, split.test_returns


TASKS = {task.__name__: cache(task) for task in (linear, pendulum, cartpole, hopper)}


def run(task, methods, settings):
    log, candidates, returns = task
    start = time.perf_counter()
    rankings = sopr.rank(log, dict(enumerate(candidates)), methods, **settings)
    seconds = time.perf_counter() - start
    truths = {str(index): value for index, value in enumerate(returns)}
    lines = []
    for ranking in rankings:
        errors = [abs(e.value - truths[e.policy]) for e in ranking if e.value is not None]
        metrics = held_out.assess_ranking(ranking, truths)
        metrics["error"] = np.mean(errors or np.nan) / np.ptp(returns)
        shown = " ".join(f"{name} {value:.2f}" for name, value in metrics.items())
        lines.append(f"  {ranking.method:9}{shown} ranked {len(errors)}")
    return lines, seconds


def main(*tasks: str, methods: tuple[str, ...] = METHODS, set: tuple[str, ...] = ()):
    """Methods that share their work run in one call, whose time bounds each one's."""
    groups = [FAMILY, ("fqe", "dr", "wdr"), ("model",), ("dualdice",)]
    for name in tasks:
        for group in groups:
            if chosen := [method for method in group if method in methods]:
                (lines, seconds), memory = apart(run, TASKS[name](), chosen, read_config(None, set))
                print(f"{name}: {seconds:.0f} s, {memory:.1f} GB", *lines, sep="\n", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
