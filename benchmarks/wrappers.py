"""What users do today to give SAC actions that it cannot take, and a constraint for a public task."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium import spaces
from rl_zoo3.utils import get_class_by_name

#: Reacher's torques may have this length, where the corners of its Box have 1.41
MAX_TORQUE = math.sqrt(0.05)


def limit_torque(_: th.Tensor, actions: th.Tensor) -> th.Tensor:
    return actions * (MAX_TORQUE / actions.norm(dim=1, keepdim=True)).clamp(max=1)


class Rounded(gym.ActionWrapper):
    """Shows a Dict of a Discrete and a Box as one Box, whose first entry is rounded."""

    def __init__(self, env: gym.Env):
        super().__init__(env)
        (self.switch, switch), (self.knob, knob) = env.action_space.items()
        self.n_choices = int(switch.n)
        self.action_space = spaces.Box(np.float32([-0.5, *knob.low]), np.float32([self.n_choices - 0.5, *knob.high]))

    def action(self, action: np.ndarray) -> dict[str, Any]:
        return {self.switch: min(round(float(action[0])), self.n_choices - 1), self.knob: action[1:]}


class Constrained(gym.Wrapper):
    """
    :param constraint: The dotted path of a constraint
    :param project: Whether an infeasible action is made feasible, or raises
    """

    def __init__(self, env: gym.Env, constraint: str, project: bool):
        super().__init__(env)
        self.constraint, self.project = get_class_by_name(constraint), project

    def reset(self, **kwargs: Any) -> Any:
        self.obs, info = self.env.reset(**kwargs)
        return self.obs, info

    def step(self, action: np.ndarray) -> Any:
        feasible = self.constraint(th.tensor(self.obs[None]), th.tensor(action[None]))[0].numpy()
        if not self.project and not np.allclose(action, feasible, atol=1e-6):
            raise ValueError(f"{action} is not feasible")
        self.obs, *rest = self.env.step(feasible)
        return self.obs, *rest
