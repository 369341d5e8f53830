import copy
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFreq
from stable_baselines3.common.vec_env import VecEnv

from sb3_actor_expert.common.algorithm.replay import Replay
from sb3_actor_expert.common.data.buffers import end_episodes, find_terminations
from sb3_actor_expert.common.data.checks import check_finite
from sb3_actor_expert.common.types import Observation, PathOrFile

#: The names in SB3's `collect_rollouts` of the arguments of `_store_transition`
_STEP_LOCALS = ("buffer_actions", "new_obs", "rewards", "dones", "infos")


class Recording(Replay):
    """Sees that what the replay buffer stores is finite, and really happened."""

    #: The ``id`` of the buffer whose last episodes the environments are still in
    _continued_buffer: int | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_continued_buffer"]

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        super().load_replay_buffer(path, truncate_last_traj)
        self._continued_buffer = None if truncate_last_traj else id(self.replay_buffer)

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self._continued_buffer = None

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        result = super()._setup_learn(*args, **kwargs)
        check_finite("observation", self._last_obs, self.num_timesteps)
        self._last_obs = copy.deepcopy(self._last_obs)
        return result

    def collect_rollouts(
        self,
        env: VecEnv,
        callback: BaseCallback,
        train_freq: TrainFreq,
        replay_buffer: ReplayBuffer,
        *args: Any,
        **kwargs: Any,
    ) -> RolloutReturn:
        rollout = super().collect_rollouts(env, callback, train_freq, replay_buffer, *args, **kwargs)
        if not rollout.continue_training:
            # When a callback stops it, SB3 returns before it stores the step that the environments have already taken
            step = callback.locals
            self._update_info_buffer(step["infos"], step["dones"])
            self._store_transition(replay_buffer, *(step[name] for name in _STEP_LOCALS))
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._episode_num += int(step["dones"].sum())
        return rollout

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
        self._has_terminated = self._has_terminated or bool(find_terminations(dones, infos).any())
        if self._continued_buffer != id(replay_buffer):
            end_episodes(replay_buffer)
            self._continued_buffer = id(replay_buffer)
        # SB3 keeps `new_obs` until the next step, by when a VecEnv that reuses its array has overwritten it
        super()._store_transition(replay_buffer, buffer_action, copy.deepcopy(new_obs), reward, dones, infos)
        self._n_transitions += self.n_envs
