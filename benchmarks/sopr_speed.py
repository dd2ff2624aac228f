"""SOPR-T beside the plain baseline: a paper-size step, scoring, and default training."""

import time

import numpy as np
import torch

import sopr
from benchmarks.baseline import PlainSopr, plain_scores, plain_step
from benchmarks.measure import apart, fastest
from sopr.experiments import held_out
from sopr.policies.bound import bind
from sopr.settings import parse, read_config
from sopr.supervised import fit
from sopr.supervised.settings import SoprSettings

PAPER = held_out.zoo_folder("Hopper-v5").parents[1] / "configs/paper.toml"
SUBSETS = 4


def inputs():
    split = held_out.split_zoo("Hopper-v5")
    return split, held_out.recorded_log(split.env, split.labelled, held_out.LOG_STEPS, 0)


def plain():
    split, log = inputs()
    settings, rng = parse(SoprSettings, read_config(PAPER)["sopr"]), np.random.default_rng(0)
    model = PlainSopr(log.spaces.observation_size + log.spaces.action_size, settings)
    optimiser = torch.optim.Adam(model.parameters(), settings.learning_rate)
    policies, returns = bind(split.labelled[:30], log.spaces), torch.tensor(split.returns[:30])
    step = fastest(lambda: plain_step(model, optimiser, log, policies, returns, settings, rng), 2)
    candidates = bind(split.test, log.spaces)
    with torch.no_grad():
        subset = fastest(lambda: plain_scores(model.eval(), log, candidates, settings, rng))
    return step, subset * SUBSETS


def tuned():
    """Steps are timed as `sopr.train` takes them, by the calls that advance its progress bar."""
    split, log = inputs()
    ticks, train_encoder = [], fit.train_encoder
    fit.train_encoder = lambda *a: train_encoder(
        *a[:-1], lambda _: ticks.append(time.perf_counter())
    )
    short = {"steps": 5, "subsets": SUBSETS}
    ranker = sopr.train(log, split.labelled, split.returns, config=PAPER, sopr=short)
    return np.diff(ticks).min(), fastest(lambda: ranker.rank(split.test))


def default():
    split, log = inputs()
    return fastest(lambda: sopr.train(log, split.labelled, split.returns), 1)


def main():
    inputs()
    (slow_step, slow_scoring), slow_memory = apart(plain)
    (step, scoring), memory = apart(tuned)
    training, training_memory = apart(default)
    print(f"step: {slow_step:.1f} s in {slow_memory:.1f} GB plainly")
    print(f"step: {step:.2f} s in {memory:.2f} GB, {slow_step / step:.1f}x")
    print(f"scoring 10 on {SUBSETS} subsets: {scoring:.2f} s, {slow_scoring / scoring:.1f}x")
    share = 200 * slow_step / training
    print(f"default training: {training:.0f} s in {training_memory:.2f} GB, 1/{share:.0f}")


if __name__ == "__main__":
    main()
