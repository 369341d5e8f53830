from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class MovingPeaksBandit(gym.Env[np.ndarray, np.ndarray]):
    """
    A contextual bandit whose best peak is narrow, and moves with the state beside wide, lower ones.

    The state is a random angle, shown as its cosine and sine. The peaks lie evenly around a circle in the action space,
    and turn with the angle. The reward is that of the peak which is highest at the action.

    :param action_dim: Number of action dimensions, each in [-1, 1]
    :param heights: The height of each peak
    :param widths: The standard deviation of each peak, as a root mean square over the dimensions
    """

    #: No coordinate of a peak lies further from zero
    AMPLITUDE = 0.7

    def __init__(
        self, action_dim: int = 2, heights: Sequence[float] = (1.0, 0.6, 0.6), widths: Sequence[float] = (0.15, 0.4, 0.4)
    ):
        self.heights, self.widths = (np.array(x, dtype=float, ndmin=1) for x in (heights, widths))
        if action_dim < 1:
            raise ValueError(f"action_dim must be at least 1, got {action_dim}")
        if self.heights.shape != self.widths.shape:
            raise ValueError(f"heights and widths need one value a peak, got {heights} and {widths}")
        if not np.all(self.widths > 0):
            raise ValueError(f"widths must be positive, got {widths}")
        self.observation_space = spaces.Box(-1.0, 1.0, shape=(2,))
        self.action_space = spaces.Box(-1.0, 1.0, shape=(action_dim,))
        by_peak = np.linspace(0, 2 * np.pi, len(self.heights), endpoint=False)
        self._phases = by_peak[:, None] + np.linspace(0, np.pi, action_dim, endpoint=False)

    def positions(self, observations: np.ndarray) -> np.ndarray:
        """The tops (..., peaks, action dimensions) of the peaks in the states ``observations``, whose shape is (..., 2)."""
        angles = np.arctan2(observations[..., 1], observations[..., 0])
        return self.AMPLITUDE * np.cos(angles[..., None, None] + self._phases)

    def reward(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The exact action values. The leading axes of ``observations`` and ``actions`` broadcast."""
        square_distances = np.square(actions[..., None, :] - self.positions(observations)).mean(axis=-1)
        return (self.heights * np.exp(-0.5 * square_distances / self.widths**2)).max(axis=-1)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        angle = self.np_random.uniform(-np.pi, np.pi)
        self._state = np.array([np.cos(angle), np.sin(angle)], dtype=np.float32)
        return self._state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return self._state.copy(), float(self.reward(self._state, action)), True, False, {}
