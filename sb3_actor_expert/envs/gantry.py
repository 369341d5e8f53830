from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

#: The most that a speed can change in a step
MAX_CHANGE = 0.1


def limit_acceleration(observations: Any, actions: Any) -> Any:
    """The constraint of :class:`Gantry`. It takes tensors or arrays."""
    speeds = observations[..., actions.shape[-1] :]
    return actions.clip(speeds - MAX_CHANGE, speeds + MAX_CHANGE)


class Gantry(gym.Env[np.ndarray, np.ndarray]):
    """
    A gantry must stop at the origin. The action is the speed of each axis, which can change by only 0.1 a step.

    So with three axes a thousandth of the actions are feasible, and any other raises an error: use ``limit_acceleration``.
    The observation is the positions and then the speeds, and each step costs the sum of the distances from zero.

    :param n_axes: Number of axes
    """

    N_STEPS, TIME_STEP = 40, 0.2
    #: Each position starts in [-1, 1], and an end stop lies this far out
    END_STOP = 2.0

    def __init__(self, n_axes: int = 3):
        if n_axes < 1:
            raise ValueError(f"n_axes must be at least 1, got {n_axes}")
        high = np.repeat(np.array([self.END_STOP, 1], np.float32), n_axes)
        self.observation_space, self.action_space = spaces.Box(-high, high), spaces.Box(-1.0, 1.0, (n_axes,))
        self.n_axes = n_axes

    def best_return(self, observation: np.ndarray) -> float:
        """The optimal return of the episode that starts with ``observation``, by linear programming. It needs SciPy."""
        from scipy.optimize import linprog

        # The variables are an axis's speeds, and bounds on its distances
        one, zero = np.eye(self.N_STEPS), np.zeros((self.N_STEPS, self.N_STEPS))
        travel, change = self.TIME_STEP * np.tri(self.N_STEPS), one - np.eye(self.N_STEPS, k=-1)
        rows = np.block([[travel, -one], [-travel, -one], [change, zero], [-change, zero]])
        costs, bounds = np.repeat([0, 1], self.N_STEPS), [(-1, 1)] * self.N_STEPS + [(0, None)] * self.N_STEPS
        limits = (np.repeat([-start, start, MAX_CHANGE, MAX_CHANGE], self.N_STEPS) for start in observation[: self.n_axes])
        return -sum(linprog(costs, rows, limit, bounds=bounds).fun for limit in limits)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = np.concatenate([self.np_random.uniform(-1, 1, self.n_axes), np.zeros(self.n_axes)], dtype=np.float32)
        self._step = 0
        return self._state.copy(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if not np.allclose(action, limit_acceleration(self._state, action), atol=1e-5):
            raise ValueError(f"The speeds cannot change from {self._state[self.n_axes :]} to {action} in one step")
        positions = (self._state[: self.n_axes] + self.TIME_STEP * action).clip(-self.END_STOP, self.END_STOP)
        self._state, self._step = np.concatenate([positions, action], dtype=np.float32), self._step + 1
        return self._state.copy(), -float(np.abs(positions).sum()), False, self._step == self.N_STEPS, {}
