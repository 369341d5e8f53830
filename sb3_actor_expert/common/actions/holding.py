from collections.abc import Callable

import numpy as np


class HeldDraws:
    """
    A row of random numbers for each environment, which lasts for a random number of steps.

    Noise that changes at every step cancels before it has moved the state far. Here a hold of n steps has a chance in
    proportion to 1 / n^2, so every time scale gets about the same share of the steps, and none has to be tuned.
    Dabney et al. (2021), https://arxiv.org/abs/2006.01782

    :param draw: One of NumPy's samplers, which takes a shape
    """

    def __init__(self, draw: Callable[..., np.ndarray], n_envs: int, size: int):
        self._draw = draw
        self._steps_left = [0] * n_envs
        #: Uniform on [0, 1), for choosing among alternatives
        self.shares = np.zeros((n_envs, 1), np.float32)
        self.values = np.zeros((n_envs, size), np.float32)

    def advance(self, episode_starts: np.ndarray, max_hold: float) -> None:
        """Move on to the next step. No hold outlasts its episode."""
        for index, starts in enumerate(episode_starts):
            self._steps_left[index] -= 1
            if starts or self._steps_left[index] <= 0:
                length, self.shares[index] = np.random.random(2)
                self._steps_left[index] = int(1 / (1 - length * max_hold / (max_hold + 1)))
                self.values[index] = self._draw(self.values.shape[1])
