import numpy as np


class Setbacks:
    """
    Notices when a policy that started from logs falls below where it started, and counts steps to take back for it.

    The level is that of the policy's own first episodes, since those of a log may be cut differently, and have no noise.
    """

    #: The number of episodes that set the level
    N_FIRST = 3
    #: A poor episode is below their mean by this many standard deviations, and by this share of it besides
    DEVIATIONS, SHARE = 2.0, 0.1
    #: Each poor episode that follows another takes back twice its length, and at least this many steps
    MIN_STEPS = 500
    #: In all at most this many are taken back, so that a plant that has changed cannot hold the policy for ever
    MAX_STEPS = 50_000

    def __init__(self) -> None:
        self.n_steps = 0
        self._first_returns: list[float] = []
        self._was_poor = False
        #: The rewards so far of each environment's episode
        self._episodes: dict[int, list[float]] = {}

    def restart_episodes(self) -> None:
        self._episodes.clear()

    def add(self, rewards: np.ndarray, dones: np.ndarray, most: int) -> None:
        """:param most: The number of steps that there are to take back"""
        for index, (reward, done) in enumerate(zip(rewards.tolist(), dones, strict=True)):
            self._episodes.setdefault(index, []).append(reward)
            if done:
                self.n_steps = min(self.n_steps + self._judge(self._episodes.pop(index)), most, self.MAX_STEPS)

    def _judge(self, rewards: list[float]) -> int:
        first = self._first_returns
        if len(first) < self.N_FIRST:
            first.append(sum(rewards))
            return 0
        level = np.mean(first) - self.DEVIATIONS * np.std(first, ddof=1) - self.SHARE * abs(np.mean(first))
        was_poor, self._was_poor = self._was_poor, bool(sum(rewards) < level)
        return max(2 * len(rewards), self.MIN_STEPS) if was_poor and self._was_poor else 0
