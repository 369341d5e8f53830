from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class BimodalBandit(gym.Env[np.ndarray, np.ndarray]):
    """
    The poster's bandit: one step an episode, one action in [-2, 2], and a reward that is a sum of Gaussian peaks.

    :param positions: The action at the top of each peak
    :param heights: The height of each peak
    :param widths: The standard deviation of each peak
    """

    def __init__(
        self,
        positions: Sequence[float] = (-1.0, 1.0),
        heights: Sequence[float] = (1.0, 1.5),
        widths: Sequence[float] = (0.2, 0.2),
    ):
        self.positions, self.heights, self.widths = (np.array(x, dtype=float, ndmin=1) for x in (positions, heights, widths))
        if not self.positions.shape == self.heights.shape == self.widths.shape:
            raise ValueError(f"positions, heights and widths need one value a peak, got {positions}, {heights} and {widths}")
        if not np.all(self.widths > 0):
            raise ValueError(f"widths must be positive, got {widths}")
        if not np.all(np.abs(self.positions) <= 2):
            raise ValueError(f"positions must lie in the action range [-2, 2], got {positions}")
        self.observation_space = spaces.Box(-1.0, 1.0, shape=(1,))
        self.action_space = spaces.Box(-2.0, 2.0, shape=(1,))

    def reward(self, actions: np.ndarray) -> np.ndarray:
        """The exact action values of ``actions``, whose shape is (..., 1)."""
        return np.exp(-0.5 * ((actions - self.positions) / self.widths) ** 2) @ self.heights

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return np.zeros(1, dtype=np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return np.zeros(1, dtype=np.float32), float(self.reward(action)), True, False, {}
