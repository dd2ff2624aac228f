"""How each method's time and memory grow with the log, the task's size and the candidates.

`wpdis` stands for the four importance samplers, `dr` for `wdr`, and `auto` holds `model`'s work.
"""

from functools import partial

import numpy as np

import sopr
from benchmarks.speed.inputs import HUMANOID, PENDULUM, make_log, make_policies
from benchmarks.speed.measure import spent

METHODS = ("auto", "sopr-t", "sopr-mlp", "wpdis", "fqe", "dr", "dualdice")
LOGS = [*((10**n, PENDULUM) for n in range(4, 8)), (10**5, HUMANOID)]
PATIENCE = 200
"""More candidates are tried only while they should take under this many seconds."""


def main():
    sopr.rank(make_log(100, PENDULUM), make_policies(1, PENDULUM), "model", model={"steps": 1})
    import sklearn.cluster  # noqa: F401 - loaded before anything is timed

    for steps, sizes in LOGS:
        log, known = make_log(steps, sizes), make_policies(12, sizes, 1)
        for method in METHODS:
            train = partial(sopr.train, log, known, np.arange(12), method=method)
            ranker, fit, memory = spent(train)
            text = f"{method}, {steps:,} steps of {sizes}: fit {fit:.2f} s, {memory:.2f} GB"
            counts = (2, 20, 200, 1000) if (steps, sizes) == LOGS[1] else (2,)
            for count, following in zip(counts, (*counts[1:], 0), strict=True):
                _, seconds, memory = spent(partial(ranker.rank, make_policies(count, sizes)))
                text += f"; {count} in {seconds:.2f} s, {memory:.2f} GB"
                if count > 2 and seconds * following / count > PATIENCE:
                    break
            print(text, flush=True)
