"""SCOPE-RL's estimators on a saved tabular problem. Prints values and times as JSON."""

import json
import sys
import time

import numpy as np
from scope_rl.ope import discrete

ESTIMATORS = {
    "is": discrete.TrajectoryWiseImportanceSampling(),
    "wis": discrete.SelfNormalizedTIS(),
    "pdis": discrete.PerDecisionImportanceSampling(),
    "wpdis": discrete.SelfNormalizedPDIS(),
}
CORRECTED = {"dr": discrete.DoublyRobust(), "wdr": discrete.SelfNormalizedDR()}


def main():
    data = dict(np.load(sys.argv[1]))
    shared = {key: data[key] for key in ("action", "reward", "pscore")}
    shared |= {"step_per_trajectory": int(data["horizon"]), "gamma": float(data["gamma"])}

    def run(function, estimators=ESTIMATORS, tables=data["tables"], **extra):
        start, results = time.perf_counter(), {name: [] for name in estimators}
        for table in tables:
            inputs = shared | extra | {"evaluation_policy_action_dist": table[data["state"]]}
            for name, estimator in estimators.items():
                results[name].append(getattr(estimator, function)(**inputs))
        return results, time.perf_counter() - start

    values, seconds = run("estimate_policy_value")
    _, with_intervals = run(
        "estimate_interval", alpha=0.1, n_bootstrap_samples=1000, random_state=0
    )
    q = {"state_action_value_prediction": data["q"]}
    corrected, _ = run("estimate_policy_value", CORRECTED, data["tables"][:1], **q)
    print(
        json.dumps(
            {"values": values | corrected, "seconds": seconds, "with_intervals": with_intervals}
        )
    )


if __name__ == "__main__":
    main()
