"""SOPR-T's accuracy on the zoos: validation policies for choosing settings, test ones once.

python -m benchmarks.validation --config configs/paper.toml --seeds 1
python -m benchmarks.validation --test
"""

import time
from pathlib import Path

import cyclopts
import numpy as np

import sopr
from sopr.experiments import held_out
from sopr.experiments.metrics import mean_interval, spearman
from sopr.settings import read_config

ENVS = ("Hopper-v5", "HalfCheetah-v5", "Walker2d-v5")


def main(
    envs: tuple[str, ...] = ENVS,
    seeds: int = 3,
    method: str = "sopr-t",
    config: Path | None = None,
    set: tuple[str, ...] = (),
    test: bool = False,
):
    results = []
    for seed in range(seeds):
        for env in envs:
            split = held_out.split_zoo(env)
            log = held_out.recorded_log(env, split.labelled, held_out.LOG_STEPS, seed)
            start = time.perf_counter()
            settings = read_config(config, set) | {"seed": seed, "method": method}
            ranker = sopr.train(log, split.labelled, split.returns, **settings)
            row = {"seconds": time.perf_counter() - start}
            row["validation"] = spearman(*ranker.scorer.evidence.held_out)
            # Unlike the chosen checkpoint's figure, this one is not flattered by the choosing.
            curve = [value for _, value in ranker.scorer.curves["accuracy/validation/0"]]
            row["late_accuracy"] = np.mean(curve[len(curve) // 2 :])
            if test:
                truths = dict(zip(map(str, split.test), split.test_returns, strict=True))
                ranking = ranker.rank(split.test)
                row |= held_out.assess_ranking(ranking, truths)
                row["coverage"] = np.mean([e.low <= truths[e.policy] <= e.high for e in ranking])
            print(env, seed, *(f"{name} {value:.3f}" for name, value in row.items()), flush=True)
            results.append(list(row.values()))
    for name, (mean, low, high) in zip(row, mean_interval(np.array(results)).T, strict=True):
        print(f"{name}: {mean:.3f} ({low:.3f} to {high:.3f})")


if __name__ == "__main__":
    cyclopts.run(main)
