"""Chain and Mixing, with exact values. Importing this package registers them with Gymnasium."""

import gymnasium as gym

from sopr.envs.tasks import TASKS

for _name in TASKS:
    gym.register(
        f"{_name.title()}-v0",
        "sopr.envs.environment:TabularEnv",
        max_episode_steps=10,
        kwargs={"task": _name},
    )
