import math

import numpy as np


class BarrenEpisodes:
    """Follows the share of recent episodes that found nothing: each of their rewards was the lowest ever seen."""

    #: About how many episodes count as recent
    SPAN = 10

    def __init__(self) -> None:
        self.share = 0.0
        self._lowest = math.inf
        #: The highest reward so far of each environment's episode
        self._highest: dict[int, float] = {}

    def restart_episodes(self) -> None:
        self._highest.clear()

    def add(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self._lowest = min(self._lowest, *rewards.tolist())
        for index, (reward, done) in enumerate(zip(rewards.tolist(), dones, strict=True)):
            self._highest[index] = max(self._highest.get(index, reward), reward)
            if done:
                self.share += ((self._highest.pop(index) == self._lowest) - self.share) / self.SPAN
