"""Importance sampling beside SCOPE-RL, and FQE beside d3rlpy, each in its own environment."""

import json
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import sopr
from benchmarks.speed.inputs import HUMANOID, PENDULUM, make_log, make_policies
from benchmarks.speed.measure import fastest
from sopr.envs.tasks import mixing
from sopr.estimators import weights
from sopr.estimators.fqe import fitted_q
from sopr.policies.bound import bind
from tests.tasks import gain_network, linear_log, linear_value

FAMILY = ["is", "wis", "pdis", "wpdis"]


def peer(python, script, arrays, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "problem.npz"), **arrays)
        command = [python, Path(__file__).with_name(script), path, *arguments]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def importance(python, episodes, horizon, gamma=0.99):
    """Four estimators for ten candidates. SCOPE-RL needs episodes of one length."""
    rng = np.random.default_rng(0)
    log = mixing().sample(np.full((10, 2), 0.5), episodes, horizon)
    tables, state = rng.dirichlet([5 * horizon] * 2, (10, 10)), log.observations[:, 0]
    q = rng.random((10, 2))
    arrays = {"state": state, "action": log.actions, "reward": log.rewards, "tables": tables}
    arrays |= {"pscore": np.exp(log.log_probs), "horizon": horizon, "gamma": gamma, "q": q[state]}
    theirs = peer(python, "run_scope_rl.py", arrays)

    def ours():
        fresh = sopr.Log.from_arrays(log.arrays())
        return sopr.rank(fresh, list(tables), FAMILY, gamma=gamma)

    values = {r.method: [e.value for e in sorted(r, key=lambda e: e.policy)] for r in ours()}
    # The doubly robust formulas, on one Q that both are given.
    v = (tables[0] * q).sum(axis=1)
    onward = gamma * v[log.next_observations[:, 0]] * ~log.timeouts
    errors = gamma**log.times * (log.rewards + onward - q[state, log.actions])
    ratios = np.log(tables[0][state, log.actions]) - log.log_probs
    weighed = weights.Weights(ratios, weights.Ragged(log.lengths))
    for name, formula in (("dr", weights.per_decision), ("wdr", weights.weighted_per_decision)):
        with np.errstate(all="ignore"):
            values[name] = [(v[state[log.starts]] + formula(weighed, errors)).mean()]
    gap = max(abs(np.divide(values[name], theirs["values"][name]) - 1).max() for name in values)
    seconds = fastest(ours)
    print(
        f"importance sampling, {episodes} × {horizon}: {seconds:.3f} s with intervals; "
        f"{theirs['with_intervals'] / seconds:.1f}x SCOPE-RL with intervals, "
        f"{theirs['seconds'] / seconds:.1f}x without; values differ by at most {gap:.0e}"
    )


def fqe(python, gamma=0.9, horizon=100):
    """Ten candidates on the linear-quadratic task, where γ makes the horizon irrelevant."""
    log, gains = linear_log(500, horizon), np.linspace(0, 0.9, 10)
    truths = np.array([linear_value(gain, horizon, gamma) for gain in gains])
    rankings = []
    candidates = [gain_network(gain) for gain in gains]
    seconds = fastest(lambda: rankings.append(sopr.rank(log, candidates, "fqe", gamma=gamma)), 1)
    values = [entry.value for entry in sorted(rankings[0], key=lambda e: e.policy)]
    print(f"FQE: mean relative error {abs(values / truths - 1).mean():.3f} in {seconds:.0f} s")

    arrays = log.arrays() | {"firsts": log.observations[log.starts], "gains": gains, "gamma": gamma}
    del arrays["infos/action_log_probs"]
    tuned = {"learning_rate": 1e-3, "batch_size": 256, "target_update_interval": 20}
    for name, settings, steps in (("default", {}, 4000), ("tuned", tuned, 2000)):
        config = json.dumps({"settings": settings, "steps": steps, "every": steps // 4})
        theirs = peer(python, "run_d3rlpy.py", arrays, config)
        errors = abs(np.transpose(theirs["values"]) / truths - 1).mean(axis=1)
        for error, taken in zip(errors, np.sum(theirs["seconds"], axis=0), strict=True):
            print(f"d3rlpy, {name}: {error:.3f} in {taken:.0f} s, {taken / seconds:.1f}x our time")


def fqe_steps(python, sizes, count=10, steps=100):
    """The time for a gradient step of each candidate, with the same network and batch."""
    log, policies = make_log(100_000, sizes), make_policies(count, sizes)
    ranker = sopr.train(log, method="fqe")

    def ours(steps):
        problem = replace(ranker.scorer.problem, tables={"fqe": {"steps": steps}}, work={})
        return fastest(lambda: fitted_q(problem, bind(policies, log.spaces)), 1)

    ours(1)
    seconds = (ours(3 * steps) - ours(1)) / (3 * steps) / count
    settings = {"settings": {"batch_size": 256}, "steps": 2 * steps, "every": steps}
    arrays = log.arrays() | {"firsts": log.observations[:8], "gains": [0.5], "gamma": 0.99}
    [[first, second]] = peer(python, "run_d3rlpy.py", arrays, json.dumps(settings))["seconds"]
    ratio = (second - first) / steps / seconds
    print(f"FQE step, {sizes}: {1e3 * seconds:.2f} ms, {ratio:.1f}x d3rlpy")


def main(scope_rl, d3rlpy):
    if scope_rl:
        for episodes, horizon in ((1000, 10), (10_000, 100)):
            importance(scope_rl.absolute(), episodes, horizon)
    if d3rlpy:
        for sizes in (PENDULUM, HUMANOID):
            fqe_steps(d3rlpy.absolute(), sizes)
        fqe(d3rlpy.absolute())
