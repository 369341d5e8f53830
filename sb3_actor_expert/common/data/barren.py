import numpy as np


class BarrenEpisodes:
    """Follows the share of recent episodes that found nothing: each of their rewards was the lowest ever seen."""

    #: About how many episodes count as recent
    SPAN = 10

    def __init__(self, n_envs: int):
        self.share = 0.0
        self._lowest = np.inf
        self._highest_in_episode = np.full(n_envs, -np.inf)

    def add(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        self._lowest = min(self._lowest, *rewards.tolist())
        np.maximum(self._highest_in_episode, rewards, out=self._highest_in_episode)
        for index in dones.nonzero()[0]:
            self.share += (float(self._highest_in_episode[index] == self._lowest) - self.share) / self.SPAN
            self._highest_in_episode[index] = -np.inf
