"""Fit the constants of `auto`'s prior on validation policies: `python -m benchmarks.auto_prior`.

Each task's labelled snapshots are split four ways: three quarters, 8, 3, and the run's early part.
The rest of them and the validation strangers are forecast. No test policy is opened.
"""

import pickle
from dataclasses import asdict
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata, t

from sopr.experiments.held_out import our_policies, split_zoo
from sopr.experiments.metrics import regret, spearman
from sopr.experiments.recipes import RECIPES, recorded_log, recorders
from sopr.parallel import spread
from sopr.policies.bound import bind
from sopr.selection.api import pose
from sopr.selection.auto.belief import AutoSettings, believe
from sopr.selection.auto.sources import long_enough, make_source
from sopr.selection.auto.yardsticks import make_yardsticks, opinions_of

STEPS = {"Hopper-v5": 200_000, "HalfCheetah-v5": 200_000, "Walker2d-v5": 200_000}
STEPS["Pendulum-v1"] = 30_000
WEIGHTS = {"most": 1.5, "8": 1.0, "3": 0.4, "early": 0.6, "none": 0.3}
OUT = Path("runs/auto-prior")


def measure(task):
    """The opinions of the labelled and the validation policies, kept in `OUT`."""
    env, recipe = task
    path = OUT / f"{env}-{recipe}.pickle"
    if not path.exists():
        zoo, strangers = split_zoo(env)[0], our_policies(env, "validation")
        policies = recorders(recipe, zoo.paths, zoo.labels.values)
        log = recorded_log(env, policies, STEPS[env])
        problem = long_enough(pose(log, policies=zoo.paths, returns=zoo.labels.values))
        yardsticks, bound = (
            make_yardsticks(problem),
            bind(zoo.paths + strangers.paths, problem.log.spaces),
        )
        opinions = opinions_of(make_source(problem), yardsticks, bound)
        labels = np.hstack([(g.labels.values, g.labels.stderr) for g in (zoo, strangers)])
        clones = [each.name.startswith("bc") for each in strangers.paths]
        kinds = np.array([0] * len(zoo.paths) + [1 if clone else 2 for clone in clones])
        OUT.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps((env, opinions, yardsticks.reach[0], labels, kinds)))
    return pickle.loads(path.read_bytes())


def forecasts(settings, tasks, seed):
    """For each task and split: its names, and the truths, kinds and forecasts of the unlabelled."""
    rng = np.random.default_rng(seed)
    for env, opinions, reach, labels, kinds in tasks:
        zoo = np.flatnonzero(kinds == 0)
        few = [rng.choice(zoo, size, replace=False) for size in (8, 3)]
        splits = (
            np.delete(zoo, slice(rng.integers(4), None, 4)),
            *few,
            zoo[: len(zoo) * 2 // 5],
            zoo[:0],
        )
        for split, given in zip(WEIGHTS, splits, strict=True):
            rest = np.delete(np.arange(len(kinds)), given)
            belief = believe(settings, reach, opinions[given], *labels[:, given])
            centre, scale, _ = belief.forecast(opinions[rest])
            scale = np.hypot(scale, labels[1, rest])
            yield env, split, labels[0, rest], kinds[rest], centre, scale, belief


def misorder(centre, truths):
    """A smooth share of wrongly ordered pairs, weighted by their gap in rank."""
    gaps = np.subtract.outer(rankdata(truths), rankdata(truths)).clip(0)
    margins = np.subtract.outer(centre, centre) / (centre.std() + 1e-9)
    return (gaps * expit(-6 * margins)).sum() / gaps.sum()


def loss(logs, tasks):
    """A log loss and the misordering, with snapshots, clones and strangers weighed alike."""
    total, settings = 0, AutoSettings(*np.exp(logs))
    for _, split, truths, kinds, centre, scale, belief in forecasts(settings, tasks, 0):
        width = scale * t.ppf(0.95, belief.freedom)
        scores = np.log(scale) + 2.5 * np.log1p(((truths - centre) / (width / 2.13)) ** 2 / 4)
        scores += np.log(width / scale)
        fit = np.mean([scores[kinds == kind].mean() for kind in np.unique(kinds)])
        order = sum(
            w * misorder(centre[k], truths[k]) for w, k in ((6, kinds > 0), (3, kinds == 0))
        )
        total += WEIGHTS[split] * (fit + order)
    return total / len(tasks) / sum(WEIGHTS.values())


def show(settings, tasks):
    rows = {}
    for env, split, truths, kinds, centre, scale, belief in forecasts(settings, tasks, 1):
        covered = abs(truths - centre) < scale * t.ppf(0.95, belief.freedom)
        groups = kinds == 0, kinds > 0, kinds == 2
        row = [spearman(centre[k], truths[k]) for k in groups] + [covered[k].mean() for k in groups]
        row += [regret(centre[kinds > 0], truths[kinds > 0]), belief.reading.name == "trusted"]
        for name in [split] * (env != "Pendulum-v1") + [env] * (split == "most"):
            rows.setdefault(name, []).append(row)
    print("Spearman, then coverage, on snapshots, strangers and non-clones; regret; trusted")
    for name, each in rows.items():
        print(f"{name:15}", np.mean(each, axis=0).round(2))


def main():
    names = list(product(STEPS, RECIPES))
    tasks = list(spread(measure, names, "Simulating", len(names)))
    start = np.log(list(asdict(AutoSettings()).values()))
    # A mild pull to the present values keeps constants that hardly matter from drifting.
    best = minimize(
        lambda logs: loss(logs, tasks) + 0.005 * np.square(logs - start).sum(),
        start,
        method="L-BFGS-B",
        options={"eps": 0.03, "maxiter": 12, "maxfun": 200},
    )
    for settings in (AutoSettings(), AutoSettings(*np.exp(best.x).round(2).tolist())):
        print(settings, f"loss {loss(np.log(list(asdict(settings).values())), tasks):.3f}")
        show(settings, tasks)


if __name__ == "__main__":
    main()
