from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_actor_expert.common.base import CheckedOffPolicyAlgorithm
from sb3_actor_expert.common.data.checks import check_finite
from sb3_actor_expert.common.types import Observation


class Recording(CheckedOffPolicyAlgorithm):
    """Sees that what the replay buffer stores is finite, and really happened."""

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        result = super()._setup_learn(*args, **kwargs)
        check_finite("observation", self._last_obs, self.num_timesteps)
        return result

    def _store_transition(
        self,
        replay_buffer: ReplayBuffer,
        buffer_action: np.ndarray,
        new_obs: Observation,
        reward: np.ndarray,
        dones: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        # VecNormalize clips what it returns, which would hide an infinity
        normalized = self._vec_normalize_env
        check_finite("reward", normalized.old_reward if normalized else reward, self.num_timesteps)
        check_finite("observation", normalized.old_obs if normalized else new_obs, self.num_timesteps)
        for index in dones.nonzero()[0]:
            check_finite("observation", infos[index].get("terminal_observation", 0.0), self.num_timesteps)
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        self._n_transitions += self.n_envs
