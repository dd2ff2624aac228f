"""Labelling, recording and collecting on Hopper, beside Stable-Baselines3 by itself."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from threadpoolctl import threadpool_limits

from benchmarks.speed.measure import command, fastest
from sopr.experiments.held_out import our_policies, split_zoo
from sopr.method import Options
from sopr.policies.bound import bind
from sopr.zoo.collect import collect
from sopr.zoo.label import label
from sopr.zoo.record import record
from sopr.zoo.settings import CollectSettings, LabelSettings
from sopr.zoo.simulator import Simulator

ENV, EPISODES = "Hopper-v5", 20


def plain_labels(policies):
    model = SAC(
        "MlpPolicy", Simulator(ENV)(), buffer_size=1, policy_kwargs={"net_arch": [128, 128]}
    )
    for each in policies:
        tensors = [t.flatten() for x in (*each.policy.body, *each.policy.head) for t in x.tensors]
        actor = [*model.actor.latent_pi.parameters(), *model.actor.mu.parameters()]
        torch.nn.utils.vector_to_parameters(torch.cat(tensors), actor)
        evaluate_policy(model, model.env, EPISODES)


def collecting(folder):
    """A snapshot every 5,000 steps, which is the densest that the defaults give."""
    learning, learn = [], SAC.learn

    def timed(*arguments, **options):
        learning.append(fastest(lambda: learn(*arguments, **options), 1))

    start = time.perf_counter()
    with patch.object(SAC, "learn", timed):
        collect(ENV, folder, CollectSettings(40_000, snapshots=8), LabelSettings(), Options())
    return (time.perf_counter() - start) / sum(learning) - 1


def labelling(paths, folder):
    simulator = Simulator(ENV)
    policies = bind(paths, simulator.spaces())
    theirs = fastest(lambda: plain_labels(policies), 1)
    ours = fastest(lambda: list(label(simulator, policies, LabelSettings(EPISODES), Options())), 1)
    out = folder / f"{len(paths)}.csv"
    whole, _ = command("label", "--env", ENV, "--episodes", EPISODES, "--out", out, *paths)
    ratios = f"{theirs / ours:.1f}x; the command, {theirs / whole:.1f}x"
    print(f"labelling {len(paths)}: {ours:.1f} s, {ratios}", flush=True)


def main():
    simulator, held_out = Simulator(ENV), split_zoo(ENV)[1].paths
    with tempfile.TemporaryDirectory() as name, threadpool_limits(1):
        for paths in (our_policies(ENV).paths, held_out):
            labelling(paths, Path(name))
        recorders = bind(held_out[-2:], simulator.spaces())
        seconds = fastest(lambda: record(simulator, recorders, 100_000, 0), 1)
        print(f"recording 100,000 steps: {seconds:.1f} s", flush=True)
        print(f"collect adds {collecting(Path(name, 'zoo')):.1%} to SAC's own time")
