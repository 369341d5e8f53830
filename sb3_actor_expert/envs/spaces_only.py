from typing import Any, NoReturn

import gymnasium as gym
from gymnasium import spaces


class SpacesOnly(gym.Env):
    """
    Stands for a plant that has logs but no simulator. A model built on it can learn offline, predict and be exported.

    :param observation_space: The plant's observation space
    :param action_space: The plant's action space
    """

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **_: Any) -> NoReturn:
        raise RuntimeError("This environment has only spaces: call `learn_offline`, or give the model a real one")

    def step(self, action: Any) -> NoReturn:
        self.reset()
