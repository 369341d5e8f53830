from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Upwind(gym.Env[np.ndarray, np.ndarray]):
    """
    A boat sails up a channel against the wind, so it must zigzag.

    The observation is its place between the banks, from -1 to 1, and the wind's direction, which lasts for an episode.
    The action is the heading, in degrees from the channel's axis, and the reward is the distance made along it.
    Touching a bank ends the episode.

    Q has a peak on either side of the wind. A policy that turns smoothly from one to the other has a place where
    it heads into the wind, and there the boat stops for good.
    """

    N_STEPS = 100
    #: In degrees from the wind: the boat stands still up to the first, and has full speed from the second
    STALL_ANGLE, FULL_SPEED_ANGLE = 30.0, 50.0
    MAX_WIND_ANGLE = 15.0
    #: How far a step at full speed goes, where the channel is 2 wide
    STEP_LENGTH = 0.2

    def __init__(self) -> None:
        bounds = np.array([1, self.MAX_WIND_ANGLE], np.float32)
        self.observation_space = spaces.Box(-bounds, bounds)
        self.action_space = spaces.Box(-90.0, 90.0, shape=(1,))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._place, self._wind = self.np_random.uniform(-1, 1, 2) * [0.5, self.MAX_WIND_ANGLE]
        self._n_steps = 0
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        speed = np.interp(abs(action[0] - self._wind), [self.STALL_ANGLE, self.FULL_SPEED_ANGLE], [0, 1])
        heading = np.radians(action[0])
        self._place = np.clip(self._place + self.STEP_LENGTH * speed * np.sin(heading), -1, 1)
        self._n_steps += 1
        is_aground = bool(abs(self._place) == 1)
        return self._observe(), float(speed * np.cos(heading)), is_aground, self._n_steps >= self.N_STEPS, {}

    def _observe(self) -> np.ndarray:
        return np.array([self._place, self._wind], np.float32)
