"""Making Gymnasium environments."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import mujoco

import sopr.envs  # noqa: F401 - registers Chain-v0 and Mixing-v0
from sopr.errors import InputError, reading
from sopr.logs.log import Spaces


@dataclass(frozen=True)
class Simulator:
    """A Gymnasium id, and the episode length to use in place of its own."""

    env: str
    horizon: int | None = None

    def __call__(self) -> gym.Env[Any, Any]:
        """A new environment."""
        # MuJoCo warns about its own model files each time that one is loaded.
        previous = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            with reading(self.env, "a Gymnasium environment"):
                env = gym.make(self.env, max_episode_steps=self.horizon, disable_env_checker=True)
        finally:
            mujoco.set_mju_user_warning(previous)
        if env.spec is None or env.spec.max_episode_steps is None:
            raise InputError(f"{self.env}: expected a time limit, found none. Give --horizon.")
        if isinstance(env.observation_space, gym.spaces.Discrete) or _is_vector(
            env.observation_space
        ):
            return env
        flat: gym.Env[Any, Any] = gym.wrappers.FlattenObservation(env)
        return flat

    def spaces(self) -> Spaces:
        """What a policy for it must take and give."""
        with self() as env:
            size, actions = (env.observation_space.shape or (1,))[0], env.action_space
        if isinstance(actions, gym.spaces.Discrete):
            return Spaces(size, int(actions.n), True, self.env)
        if not _is_vector(actions):
            raise InputError(f"{self.env}: expected Discrete or Box actions, found {actions}.")
        return Spaces(size, gym.spaces.flatdim(actions), False, self.env)


def _is_vector(space: gym.Space[Any]) -> bool:
    return isinstance(space, gym.spaces.Box) and len(space.shape) == 1
