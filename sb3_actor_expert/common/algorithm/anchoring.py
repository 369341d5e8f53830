import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_actor_expert.common.base import CheckedOffPolicyAlgorithm
from sb3_actor_expert.common.data.favouring import Favoured, favour

#: A policy that started from logs lets go of their actions over this many steps of its own
ANCHOR_STEPS = 10_000
#: However often it fails, letting go takes at most this many times as long
MAX_DELAY = 5
#: An episode has failed if it terminates with a length and a return that are both this share below the logs'
SHORTFALL = 0.3


class Anchoring(CheckedOffPolicyAlgorithm):
    """
    Decides how firmly a policy is held to the logged actions.

    Logs seldom show what causes a failure, so the Expert first leads the policy towards one.
    Each failed episode therefore takes back half of the policy's freedom, while the Expert learns from it.
    """

    #: The transitions that were added, and not collected by ``learn``
    logged_buffer: ReplayBuffer | None = None
    #: How many of ``_n_transitions`` were logged ones
    _n_logged = 0
    #: How many of the others do not count towards letting go
    _n_forfeited = 0.0
    #: Whether ``learn_offline`` is running
    _is_offline = False
    _favoured_cache: tuple[ReplayBuffer, Favoured] | None = None

    def _excluded_save_params(self) -> list[str]:
        own = ["logged_buffer", "_is_offline", "_favoured_cache", "_episode_returns", "_episode_lengths"]
        return [*super()._excluded_save_params(), *own]

    def _setup_model(self) -> None:
        super()._setup_model()
        # Episodes that began before loading cannot be judged
        self._episode_returns, self._episode_lengths = np.full((2, self.n_envs), np.nan)

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self._episode_returns, self._episode_lengths = np.zeros((2, self.n_envs))

    def _anchor(self) -> float:
        """From 1, where the Actor is fitted to logged actions alone, to 0."""
        if self._is_offline:
            return 1.0
        if not self._n_logged:
            return 0.0
        n_own = self._n_transitions - self._n_logged
        return max(1 - max(n_own - self._n_forfeited, n_own / MAX_DELAY) / ANCHOR_STEPS, 0.0)

    def _favoured(self, logged: ReplayBuffer) -> Favoured:
        if self._favoured_cache is None or self._favoured_cache[0] is not logged:
            self._favoured_cache = logged, favour(logged)
        return self._favoured_cache[1]

    def _judge_episodes(self, rewards: np.ndarray, dones: np.ndarray, terminations: np.ndarray) -> None:
        """Take in a step of each environment, with its raw reward."""
        if not self._anchor():
            return
        self._episode_returns += rewards
        self._episode_lengths += 1
        for index in dones.nonzero()[0].tolist():
            if terminations[index] and self._falls_short(index):
                self._n_forfeited = (self._n_forfeited + self._n_transitions - self._n_logged) / 2
            self._episode_returns[index] = self._episode_lengths[index] = 0

    def _falls_short(self, index: int) -> bool:
        if self.logged_buffer is None:
            return False
        logs = self._favoured(self.logged_buffer)
        is_short = self._episode_lengths[index] < (1 - SHORTFALL) * logs.mean_length
        return is_short and self._episode_returns[index] < logs.mean_return - SHORTFALL * abs(logs.mean_return)
