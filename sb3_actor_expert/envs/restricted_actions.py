from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class RestrictedActions(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """
    Leaves only separate regions of a Box of actions valid, so that Q has a peak in each.

    An action is valid if each of its coordinates, scaled to [-1, 1], lies in one of ``intervals``.
    Any other is replaced by the centre of the Box, which in a locomotion task is no torque.

    :param env: An environment with a bounded Box of actions
    :param intervals: Pairs (low, high). With k of them and d action dimensions there are k^d regions.
    """

    def __init__(self, env: gym.Env, intervals: Sequence[tuple[float, float]] = ((-0.9, -0.4), (0.4, 0.9))):
        gym.utils.RecordConstructorArgs.__init__(self, intervals=intervals)
        gym.ActionWrapper.__init__(self, env)
        box = env.action_space
        if not isinstance(box, spaces.Box) or not box.is_bounded():
            raise ValueError(f"The action space must be a bounded Box, got {box}")
        bounds = np.array(intervals, dtype=float)
        if bounds.shape[1:] != (2,) or not np.all((np.abs(bounds) <= 1) & (bounds[:, :1] < bounds[:, 1:])):
            raise ValueError(f"intervals must be pairs (low, high) with -1 <= low < high <= 1, got {intervals}")
        self._centre = (box.low + box.high) / 2
        # (intervals, *action shape), in the environment's units
        self._lows, self._highs = self._centre + np.multiply.outer(bounds.T, (box.high - box.low) / 2)

    def action(self, action: np.ndarray) -> np.ndarray:
        valid = ((self._lows <= action) & (action <= self._highs)).any(axis=0).all()
        return action if valid else self._centre.copy()
