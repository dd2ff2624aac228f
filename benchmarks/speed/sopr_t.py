"""SOPR-T beside the plain baseline: a paper-size step, scoring, and default training."""

import time
from pathlib import Path

import numpy as np
import torch

import sopr
from benchmarks.baseline import PlainSopr, plain_scores, plain_step
from benchmarks.speed.measure import apart, fastest, peak_gflops
from sopr.experiments.held_out import LOG_STEPS, split_zoo
from sopr.experiments.recipes import recorded_log
from sopr.policies.bound import bind
from sopr.settings import parse, read_config
from sopr.supervised import fit
from sopr.supervised.settings import SoprSettings

PAPER = Path(__file__).parents[2] / "configs/paper.toml"
SUBSETS = 4
FORWARD_GFLOP = 3.05
"""For one policy on one paper-size subset. A backward pass takes twice that."""


def inputs():
    zoo, test = split_zoo("Hopper-v5")
    return zoo, test, sopr.read_log(recorded_log("Hopper-v5", zoo.paths, LOG_STEPS))


def plain():
    zoo, test, log = inputs()
    settings, rng = parse(SoprSettings, read_config(PAPER)["sopr"]), np.random.default_rng(0)
    model = PlainSopr(log.spaces.observation_size + log.spaces.action_size, settings)
    optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate)
    policies, returns = bind(zoo.paths[:30], log.spaces), torch.tensor(zoo.labels.values[:30])
    step = fastest(lambda: plain_step(model, optimiser, log, policies, returns, settings, rng), 1)
    candidates = bind(test.paths, log.spaces)
    with torch.no_grad():
        subset = fastest(lambda: plain_scores(model.eval(), log, candidates, settings, rng))
    return step, subset * SUBSETS


def tuned():
    """Steps are timed as `sopr.train` takes them, by the calls that advance its progress bar."""
    zoo, test, log = inputs()
    ticks, train_encoder = [], fit.train_encoder
    fit.train_encoder = lambda *a: train_encoder(
        *a[:-1], lambda _: ticks.append(time.perf_counter())
    )
    short = {"steps": 5, "subsets": SUBSETS}
    ranker = sopr.train(
        log, zoo.paths, zoo.labels.values, method="sopr-t", config=PAPER, sopr=short
    )
    return np.diff(ticks).min(), fastest(lambda: ranker.rank(test.paths))


def main():
    inputs()
    (slow_step, slow_scoring), slow_memory = apart(plain)
    (step, scoring), memory = apart(tuned)
    peak = peak_gflops()
    print(f"the machine's peak: {peak:.0f} GFLOPS")
    print(f"step: {slow_step:.1f} s in {slow_memory:.1f} GB plainly")
    share = 30 * 3 * FORWARD_GFLOP / step / peak
    print(f"step: {step:.2f} s in {memory:.2f} GB, {slow_step / step:.1f}x, {share:.0%} of peak")
    share = 10 * SUBSETS * FORWARD_GFLOP / scoring / peak
    print(f"scoring 10: {scoring:.2f} s, {slow_scoring / scoring:.1f}x, {share:.0%} of peak")
