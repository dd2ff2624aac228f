"""The tabular tasks as Gymnasium environments."""

from typing import Any

import gymnasium as gym

from sopr.envs.tasks import TASKS


class TabularEnv(gym.Env[int, int]):
    """Steps through `mdp`, whose `value` gives any policy's exact return."""

    def __init__(self, task: str, **options: Any) -> None:
        self.mdp = TASKS[task](**options)
        states, actions, _ = self.mdp.transitions.shape
        self.observation_space: Any = gym.spaces.Discrete(states)
        self.action_space: Any = gym.spaces.Discrete(actions)
        self.state = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        """Start an episode."""
        super().reset(seed=seed)
        self.state = int(self.np_random.choice(len(self.mdp.initial), p=self.mdp.initial))
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        """Take one action."""
        odds = self.mdp.transitions[self.state, action]
        before, self.state = self.state, int(self.np_random.choice(len(odds), p=odds))
        reward = float(self.mdp.rewards[before, action, self.state])
        return self.state, reward, bool(self.mdp.terminal[self.state]), False, {}
