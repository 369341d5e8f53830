from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class PositioningStage(gym.Env[np.ndarray, dict[str, Any]]):
    """
    A stage with one drive for all its axes must return to the origin. Each step chooses an ``axis``, and a ``move`` along it.

    The observation is the position, and each step costs the sum of the distances from zero that remain.

    :param n_axes: Number of axes. An episode has three steps for each.
    """

    #: How far a full move goes. Each position starts in [-1, 1], and stays in it.
    STROKE = 0.5

    def __init__(self, n_axes: int = 6):
        if n_axes < 1:
            raise ValueError(f"n_axes must be at least 1, got {n_axes}")
        self.observation_space = spaces.Box(-1.0, 1.0, (n_axes,))
        self.action_space = spaces.Dict(axis=spaces.Discrete(n_axes), move=spaces.Box(-1.0, 1.0, (1,)))
        self.n_axes, self.n_steps = n_axes, 3 * n_axes

    def best_return(self, observation: np.ndarray) -> float:
        """The optimal return of the episode that starts with ``observation``. It makes the longest useful move first."""
        distances = np.abs(observation)
        moves = np.sort(np.concatenate([distances.clip(max=self.STROKE), (distances - self.STROKE).clip(min=0)]))[::-1]
        return -float((distances.sum() - moves.cumsum()).sum())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._position, self._step = self.np_random.uniform(-1, 1, self.n_axes).astype(np.float32), 0
        return self._position.copy(), {}

    def step(self, action: dict[str, Any]) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._position[action["axis"]] += self.STROKE * action["move"][0]
        self._position, self._step = self._position.clip(-1, 1), self._step + 1
        return self._position.copy(), -float(np.abs(self._position).sum()), False, self._step == self.n_steps, {}
