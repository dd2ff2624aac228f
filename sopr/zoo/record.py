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
_EPISODES_A_LANE = 10


def record(
    simulator: Simulator, policies: Sequence[BoundPolicy], steps: int, seed: int, lanes: int = 1
) -> Log:
    """A log of `steps` steps, shared evenly. Each policy samples its actions if it can.

    Propensities are stored if every policy has them. A policy's last episode is cut, as a timeout,
    where its share ends. With more `lanes`, a long share runs in that many environments side by
    side, which is faster and cuts one episode in each.
    """
    if not len(policies) <= steps <= MAX_STEPS:
        raise InputError(f"--steps: expected {len(policies)} to {MAX_STEPS:,}, found {steps:,}.")
    shares = np.diff(np.arange(len(policies) + 1) * steps // len(policies)).tolist()
    seeds = np.random.SeedSequence(seed).spawn(len(policies))
    jobs = list(zip(policies, shares, seeds, strict=True))
    parts = list(spread(partial(_share, simulator, lanes), jobs, "Recording", len(jobs)))
    keys = [key for key in parts[0] if all(key in part for part in parts)]
    return Log.from_arrays(
        {key: np.concatenate([part.pop(key) for part in parts]) for key in keys},
        discrete=policies[0].spaces.discrete,
        source=f"the log recorded on {simulator.env}",
    )


def _share(
    simulator: Simulator, most: int, job: tuple[BoundPolicy, int, np.random.SeedSequence]
) -> dict[str, np.ndarray]:
    policy, steps, seed = job
    rng = np.random.default_rng(seed)
    envs = [simulator()]
    assert envs[0].spec is not None
    lanes = np.clip(steps // (_EPISODES_A_LANE * (envs[0].spec.max_episode_steps or 1)), 1, most)
    envs += [simulator() for _ in range(lanes - 1)]
    length = -(-steps // len(envs))
    states = [env.reset(seed=int(rng.integers(2**31)))[0] for env in envs]
    arrays: dict[str, np.ndarray] = {}
    for step in range(length):
        batch = np.reshape(states, (len(envs), -1))
        distribution = policy.distribution(batch)
        taken = policy.act(batch) if distribution is None else distribution.sample(rng)
        for lane, env in enumerate(envs):
            following, reward, terminal, timeout, _ = env.step(taken[lane])
            row: tuple[Any, ...] = (states[lane], taken[lane], reward, terminal, timeout, following)
            for key, value in zip(_KEYS, row, strict=True):
                if key not in arrays:
                    arrays[key] = np.zeros((length * len(envs), *np.shape(value)), np.float32)
                arrays[key][lane * length + step] = value
            states[lane] = env.reset()[0] if terminal or timeout else following
    for env in envs:
        env.close()
    arrays = {key: array[:steps] for key, array in arrays.items()}
    arrays["timeouts"][length - 1 :: length] = arrays["timeouts"][-1] = 1
    if distribution is not None:
        observations = arrays["observations"].reshape(steps, -1).astype(batch.dtype)
        actions = arrays["actions"].astype(taken.dtype)
        arrays["log_probs"] = in_chunks(policy.log_prob, observations, actions)
    return arrays
