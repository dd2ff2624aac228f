"""Each method on a CUDA GPU beside the same machine's CPU, if there is one."""

from functools import partial

import numpy as np
import torch
from scipy.stats import spearmanr

import sopr
from benchmarks.speed.measure import spent
from benchmarks.speed.sopr_t import PAPER
from sopr.experiments.held_out import LOG_STEPS, split_zoo
from sopr.experiments.recipes import recorded_log

JOBS = {name: {"method": name} for name in ("auto", "sopr-t", "wpdis", "fqe", "dualdice")}
JOBS["paper-size sopr-t, 10 steps"] = {
    "method": "sopr-t",
    "config": PAPER,
    "sopr": {"steps": 10, "subsets": 4},
}


def main():
    if not torch.cuda.is_available():
        return
    print(f"{torch.cuda.get_device_name()}, and {torch.get_num_threads()} threads")
    zoo, test = split_zoo("Hopper-v5")
    log = sopr.read_log(recorded_log("Hopper-v5", zoo.paths, LOG_STEPS))
    rank = partial(sopr.rank, log, test.paths, policies=zoo.paths, returns=zoo.labels.values)
    brief = {table: {"steps": 5} for table in ("model", "sopr", "behaviour")}
    for device in ("cpu", "cuda"):
        rank(["model", "sopr-t"], device=device, horizon=5, **brief)
    for name, settings in JOBS.items():
        torch.cuda.reset_peak_memory_stats()
        text, times = f"{name}:", []
        for device in ("cpu", "cuda"):
            ranking, seconds, _ = spent(partial(rank, device=device, **settings))
            scores = {entry.policy: entry.score for entry in ranking}
            found = np.nan_to_num(np.array([scores[str(path)] for path in test.paths], float))
            correlation = spearmanr(found, test.labels.values)[0]
            text += f" {device} {seconds:.1f} s, Spearman {correlation:.2f};"
            times.append(seconds)
        memory = torch.cuda.max_memory_allocated() / 1e9
        print(f"{text} {times[0] / times[1]:.1f}x, in {memory:.2f} GB of the GPU's", flush=True)
