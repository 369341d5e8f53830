"""Tasks from other packages, registered with Gymnasium under the names that the suites use."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

#: The defaults were chosen on the first list. The second is only for reporting.
DM_CONTROL_TUNING = ["cheetah-run", "quadruped-walk", "finger-turn_hard", "hopper-hop", "cartpole-swingup_sparse", "dog-stand"]
DM_CONTROL_REPORT = ["finger-spin", "acrobot-swingup", "humanoid-stand", "dog-trot"]


class DeepMindControl(gym.Env[np.ndarray, np.ndarray]):
    """As in the published runs: flat observations, and each action held for two steps, whose rewards are summed."""

    ACTION_REPEAT = 2

    def __init__(self, name: str):
        from dm_control import suite  # Slow to import

        self.task = suite.load(*name.split("-"))
        bounds = self.task.action_spec()
        self.action_space = spaces.Box(np.float32(bounds.minimum), np.float32(bounds.maximum))
        self.observation_space = spaces.Box(-np.inf, np.inf, self.reset()[0].shape)

    @staticmethod
    def _flatten(step: Any) -> np.ndarray:
        return np.concatenate([np.ravel(part) for part in step.observation.values()], dtype=np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        if seed is not None:
            self.task.task.random.seed(seed)
        return self._flatten(self.task.reset()), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        steps = [self.task.step(action) for _ in range(self.ACTION_REPEAT)]
        return self._flatten(steps[-1]), sum(step.reward for step in steps), False, steps[-1].last(), {}


for _name in DM_CONTROL_TUNING + DM_CONTROL_REPORT:
    gym.register(f"{_name}-v0", DeepMindControl, kwargs={"name": _name})
