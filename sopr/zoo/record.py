"""Recording a D4RL-style log from policies."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sopr.errors import InputError
from sopr.logs.checks import MAX_STEPS
from sopr.logs.log import Log
from sopr.parallel import spread
from sopr.policies.bound import BoundPolicy, in_chunks
from sopr.zoo.simulator import Simulator

_KEYS = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")


def record(simulator: Simulator, policies: Sequence[BoundPolicy], steps: int, seed: int) -> Log:
    """A log of `steps` steps, shared evenly. Each policy samples its actions if it can.

    Propensities are stored if every policy has them. A policy's last episode is cut, as a timeout,
    where its share ends.
    """
    if not len(policies) <= steps <= MAX_STEPS:
        raise InputError(f"--steps: expected {len(policies)} to {MAX_STEPS:,}, found {steps:,}.")
    shares = np.diff(np.arange(len(policies) + 1) * steps // len(policies)).tolist()
    seeds = np.random.SeedSequence(seed).spawn(len(policies))
    jobs = list(zip(policies, shares, seeds, strict=True))
    parts = list(spread(partial(_share, simulator), jobs, "Recording"))
    keys = [key for key in parts[0] if all(key in part for part in parts)]
    return Log.from_arrays(
        {key: np.concatenate([part.pop(key) for part in parts]) for key in keys},
        discrete=policies[0].spaces.discrete,
        source=f"the log recorded on {simulator.env}",
    )


def _share(
    simulator: Simulator, job: tuple[BoundPolicy, int, np.random.SeedSequence]
) -> dict[str, np.ndarray]:
    policy, steps, seed = job
    rng = np.random.default_rng(seed)
    arrays: dict[str, np.ndarray] = {}
    with simulator() as env:
        state, _ = env.reset(seed=int(rng.integers(2**31)))
        for step in range(steps):
            batch = np.reshape(state, (1, -1))
            distribution = policy.distribution(batch)
            [action] = policy.act(batch) if distribution is None else distribution.sample(rng)
            following, reward, terminal, timeout, _ = env.step(action)
            row: tuple[Any, ...] = (
                state,
                action,
                reward,
                terminal,
                timeout or step == steps - 1,
                following,
            )
            for key, value in zip(_KEYS, row, strict=True):
                if not step:
                    arrays[key] = np.zeros_like([value], np.float32).repeat(steps, axis=0)
                arrays[key][step] = value
            state = env.reset()[0] if terminal or timeout else following
    if distribution is not None:
        states = arrays["observations"].reshape(steps, -1).astype(batch.dtype)
        actions = arrays["actions"].astype(action.dtype)
        arrays["log_probs"] = in_chunks(policy.log_prob, states, actions)
    return arrays
