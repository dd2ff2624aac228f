"""Fit the constants of `auto`'s prior on validation policies: `python -m benchmarks.auto_prior`.

Each task is labelled by three quarters of its snapshots, 8, 3, the early or the weak ones, or none.
The rest of them and the validation strangers are forecast. No test policy is opened. A fit should
replace the present constants only if it beats them on the environments that it did not see.
"""

import pickle
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata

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
WEIGHTS = {"most": 1.5, "8": 1.0, "3": 0.4, "early": 0.3, "weak": 0.3, "none": 0.3}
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
    """For each task and split: its name, and the truths, kinds and forecasts of the unlabelled."""
    rng = np.random.default_rng(seed)
    for _, opinions, reach, labels, kinds in tasks:
        zoo = np.flatnonzero(kinds == 0)
        few = [rng.choice(zoo, size, replace=False) for size in (8, 3)]
        splits = (
            np.delete(zoo, slice(rng.integers(4), None, 4)),
            *few,
            zoo[: len(zoo) * 2 // 5],
            zoo[labels[0, zoo] < labels[0, zoo].max() - 0.3 * np.ptp(labels[0, zoo])],
            zoo[:0],
        )
        for split, given in zip(WEIGHTS, splits, strict=True):
            rest = np.delete(np.arange(len(kinds)), given)
            belief = believe(settings, reach, opinions[given], *labels[:, given])
            centre, scale, explained = belief.forecast(opinions[rest])
            width = belief.width(np.hypot(scale, labels[1, rest]))
            high = belief.raised(centre + width, belief.unsupported(opinions[rest], explained))
            yield split, labels[0, rest], kinds[rest], centre, width, high


def misorder(centre, truths):
    """A smooth share of wrongly ordered pairs, weighted by their gap in rank."""
    gaps = np.subtract.outer(rankdata(truths), rankdata(truths)).clip(0)
    margins = np.subtract.outer(centre, centre) / (centre.std() + 1e-9)
    return (gaps * expit(-6 * margins)).sum() / gaps.sum()


def by_kind(scores, kinds):
    """A mean in which snapshots, clones and strangers weigh alike."""
    return np.mean([scores[kinds == kind].mean() for kind in np.unique(kinds)])


def loss(settings, tasks):
    """A log loss and the misordering."""
    total = 0
    for split, truths, kinds, centre, width, _ in forecasts(settings, tasks, 0):
        scores = np.log(width) + 2.5 * np.log1p(((truths - centre) / (width / 2.13)) ** 2 / 4)
        order = sum(
            w * misorder(centre[k], truths[k]) for w, k in ((6, kinds > 0), (3, kinds == 0))
        )
        total += WEIGHTS[split] * (by_kind(scores, kinds) + order)
    return total / len(tasks) / sum(WEIGHTS.values())


def interval_score(settings, tasks):
    """The width, plus 20 times any miss, as a share of the returns' range."""
    scores = []
    for _, truths, kinds, centre, width, high in forecasts(settings, tasks, 0):
        miss = (centre - width - truths).clip(0) + (truths - high).clip(0)
        scores.append(by_kind(high - centre + width + 20 * miss, kinds) / np.ptp(truths))
    return np.mean(scores)


def refit(tasks):
    """A mild pull to the present values keeps constants that hardly matter from drifting."""
    start = np.log(list(asdict(AutoSettings()).values()))
    best = minimize(
        lambda logs: loss(AutoSettings(*np.exp(logs)), tasks) + 0.005 * sum((logs - start) ** 2),
        start,
        method="L-BFGS-B",
        options={"eps": 0.03, "maxiter": 12, "maxfun": 200},
    )
    return AutoSettings(*np.exp(best.x).round(2).tolist())


def figures(settings, tasks):
    rows = []
    for split, truths, kinds, centre, width, high in forecasts(settings, tasks, 1):
        if split in ("most", "8"):
            covered, groups = (centre - width <= truths) & (truths <= high), (kinds == 0, kinds > 0)
            row = [spearman(centre[k], truths[k]) for k in groups]
            row += [regret(centre[k], truths[k]) for k in groups]
            rows.append(row + [covered[k].mean() for k in groups])
    return np.mean(rows, axis=0).round(2)


def main():
    names = list(product(STEPS, RECIPES))
    tasks = list(spread(measure, names, "Simulating", len(names)))
    for headroom in (0, 0.15, 0.3, 0.45, 0.6):
        score = interval_score(replace(AutoSettings(), headroom=headroom), tasks)
        print(f"headroom {headroom}: interval score {score:.3f}")
    print("Spearman, regret and coverage, each on snapshots and strangers")
    for env in STEPS:
        seen, unseen = ([x for x in tasks if (x[0] == env) == side] for side in (False, True))
        print(env, "now", figures(AutoSettings(), unseen), "refit", figures(refit(seen), unseen))
    print(refit(tasks))


if __name__ == "__main__":
    main()
