"""Labelling policies by Monte Carlo."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import length_hint
from typing import Any

import gymnasium as gym
import numpy as np

from sopr.method import Options
from sopr.parallel import spread
from sopr.policies.bound import BoundPolicy
from sopr.policies.labels import standard_error
from sopr.zoo.settings import LabelSettings
from sopr.zoo.simulator import Simulator

_BATCH = 20


def label(
    simulator: Simulator,
    policies: Iterable[BoundPolicy],
    settings: LabelSettings,
    options: Options,
    count: int = 0,
) -> Iterator[np.ndarray]:
    """Each policy's episode returns as deployed. Every policy meets the same first states.

    `count` is how many policies there will be, if they are still being made.
    """
    job = partial(_returns, simulator=simulator, settings=settings, options=options)
    return spread(job, policies, "Labelling", count or length_hint(policies))


def _returns(
    policy: BoundPolicy, simulator: Simulator, settings: LabelSettings, options: Options
) -> np.ndarray:
    rng = np.random.default_rng(options.seed)
    seeds = rng.integers(2**31, size=settings.episodes).tolist()
    envs = [simulator() for _ in seeds[:_BATCH]]
    returns = np.empty(0)
    for start in range(0, len(seeds), _BATCH):
        batch = _episodes(policy, envs, seeds[start : start + _BATCH], options.gamma, rng)
        returns = np.append(returns, batch)
        if standard_error(returns) < settings.precision * abs(returns.mean()):
            break
    for env in envs:
        env.close()
    return returns


def _episodes(
    policy: BoundPolicy,
    envs: Sequence[gym.Env[Any, Any]],
    seeds: Sequence[int],
    gamma: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """One episode a seed, side by side, so that one pass through the policy serves them all."""
    running = {index: envs[index].reset(seed=seed)[0] for index, seed in enumerate(seeds)}
    returns = np.zeros(len(seeds))
    discount = 1.0
    while running:
        actions = policy.draw(np.array(list(running.values())).reshape(len(running), -1), rng)
        for index, action in zip(list(running), actions, strict=True):
            running[index], reward, terminal, timeout, _ = envs[index].step(action)
            returns[index] += discount * float(reward)
            if terminal or timeout:
                del running[index]
        discount *= gamma
    return returns
