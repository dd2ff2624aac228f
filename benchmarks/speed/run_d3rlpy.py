"""d3rlpy's FQE on a saved log, for linear candidates. Prints values and times as JSON."""

import json
import sys
import time

import d3rlpy
import numpy as np
from d3rlpy.logging import NoopAdapterFactory


def main():
    data = dict(np.load(sys.argv[1]))
    dataset = d3rlpy.dataset.MDPDataset(
        *(data[key] for key in ("observations", "actions", "rewards", "terminals", "timeouts"))
    )
    firsts, config = data["firsts"], json.loads(sys.argv[2])
    values, seconds, size = [], [], data["actions"].shape[1]
    for gain in data["gains"].tolist():
        d3rlpy.seed(0)
        policy = d3rlpy.algos.BCConfig().create()
        policy.build_with_dataset(dataset)
        policy.impl.inner_predict_best_action = lambda states, gain=gain: -gain * states[:, :size]
        settings = d3rlpy.ope.FQEConfig(gamma=float(data["gamma"]), **config["settings"])
        fqe = d3rlpy.ope.FQE(policy, settings)
        values.append([])
        seconds.append([])
        start = time.perf_counter()
        epochs = fqe.fitter(
            dataset,
            config["steps"],
            config["every"],
            logger_adapter=NoopAdapterFactory(),
            show_progress=False,
        )
        for _ in epochs:
            values[-1].append(float(fqe.predict_value(firsts, -gain * firsts[:, :size]).mean()))
            seconds[-1].append(time.perf_counter() - start)
    print(json.dumps({"values": values, "seconds": seconds}))


if __name__ == "__main__":
    main()
