import math
import time
from collections import deque
from typing import Any, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList, ProgressBarCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_actor_expert.common.algorithm.q_learning import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.data import demonstrations, vec_normalize
from sb3_actor_expert.common.data.buffers import count_transitions
from sb3_actor_expert.common.data.logged import extend_logged
from sb3_actor_expert.common.data.sources import read_columns
from sb3_actor_expert.common.data.validation import make_dataset
from sb3_actor_expert.common.devices import training_threads
from sb3_actor_expert.common.types import Observation
from sb3_actor_expert.envs import SpacesOnly

#: Before its first step, an untrained model makes an update for each logged transition, within these bounds
MIN_PRETRAINING, MAX_PRETRAINING = 2_000, 20_000
#: The attributes that count updates while a model learns offline, and steps otherwise
_BORROWED = ("num_timesteps", "_first_step", "_total_timesteps", "_current_progress_remaining")


class OfflineLearning(ContinuousQLearning):
    """Learning from logged transitions. It needs an update that keeps the policy near the data, as ``anchor`` says."""

    #: Whether ``learn_offline`` was called, if only for no updates
    _is_pretrained = False
    _n_offline_updates = 0

    def add_data(self, data: Any) -> Self:
        """
        Add logged transitions, which training uses from then on. If any is not valid, none is added.

        :param data: A dict or a ``.npz`` file of ``observations``, ``actions``, ``rewards``, ``next_observations``,
            ``terminations`` and ``truncations``, in the environment's units and in order of time;
            an SB3 replay buffer; or a Minari dataset or its id
        """
        actions, env = self.policy.actions, self._vec_normalize_env
        dataset = make_dataset(read_columns(data, self.observation_space, actions), self.observation_space, actions)
        assert self.replay_buffer is not None
        self.logged_buffer = extend_logged(self.logged_buffer, dataset, like=self.replay_buffer)
        if env is not None and env.training and self.policy.n_transitions == 0:  # New statistics would upset trained weights
            vec_normalize.observe(env, dataset.observations, dataset.rewards, dataset.dones)
        self._count_experience()
        return self

    def add_demonstrations(self, controller: Any, n_steps: int) -> Self:
        """
        Run a controller in the model's environment, from a reset, and add its transitions as :meth:`add_data` does.

        :param controller: A function from one observation to one action, in the environment's units,
            or an SB3 model, which acts deterministically
        :param n_steps: How many transitions to record, over all the environments
        """
        n_each = math.ceil(check_int("n_steps", n_steps) / self.n_envs)
        if self.env is None:
            raise ValueError("`add_demonstrations` needs an environment: pass one to `load`, or call `set_env`")
        self._last_obs = None  # So that `learn` starts a new episode
        return self.add_data(demonstrations.record(controller, self.env, n_each, self._demonstrated_actions))

    def _demonstrated_actions(self, raw_obs: Observation, actions: Any) -> Any:
        if self.constraint is None:
            return actions
        return self._make_feasible(raw_obs, self.policy.scale_action(actions))

    @training_threads()
    def learn_offline(
        self,
        n_updates: float,
        callback: MaybeCallback = None,
        log_interval: int | None = 1000,
        tb_log_name: str | None = None,
        progress_bar: bool = False,
    ) -> Self:
        """
        Train on the added data and the replay buffer, with no step in the environment.

        Callbacks and logs see each update as a step. Afterwards ``num_timesteps`` is what it was.

        :param n_updates: How many updates to make
        :param log_interval: Write the logs once in this many updates
        """
        n_updates = check_int("n_updates", n_updates, low=0)
        if not any(map(count_transitions, self._buffers())):
            raise ValueError("`learn_offline` has nothing to learn from: call `add_data` or `add_demonstrations` first")
        self._count_experience()
        self._is_pretrained = True
        if self.policy.n_transitions == 0:  # To an untrained model, a loaded replay buffer is a log too
            self._n_logged = self._n_transitions
        self._note_normalization()
        tb_log_name = tb_log_name or f"{self.name}_offline"
        if not self._custom_logger:
            self._logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, self._n_offline_updates == 0)

        online = {name: getattr(self, name) for name in ("env", *_BORROWED)}
        if self.env is None:  # Callbacks ask for one
            self.env = DummyVecEnv([lambda: SpacesOnly(self.observation_space, self.action_space)])
        self.num_timesteps = self._first_step = start = self._n_offline_updates
        self._total_timesteps = total_timesteps = start + n_updates
        self._is_offline, self.start_time, self._num_timesteps_at_start = True, time.time_ns(), start
        if self.ep_info_buffer is None:  # SB3's logging reads them
            self.ep_info_buffer, self.ep_success_buffer = (deque(maxlen=self._stats_window_size) for _ in range(2))
        try:
            callback = self._init_callback(callback)
            if progress_bar:
                callback = self._init_callback(CallbackList([callback, _UpdateProgressBar()]))
            assert isinstance(callback, BaseCallback)
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps:
                self._update_current_progress_remaining(self.num_timesteps - start, n_updates)
                self.train(gradient_steps=1)
                self.num_timesteps = self._n_offline_updates = self._n_offline_updates + 1
                self._on_step()
                if log_interval and self.num_timesteps % log_interval == 0:
                    self.dump_logs()
                if not callback.on_step():
                    break
            callback.on_training_end()
            self._read_results()
        finally:
            vars(self).update(online, _is_offline=False)
        return self

    def _prepare_to_learn(self, progress_bar: bool) -> None:
        if self.logged_buffer is not None and self.policy.n_transitions == 0 and not self._is_pretrained:
            n_updates = np.clip(count_transitions(self.logged_buffer), MIN_PRETRAINING, MAX_PRETRAINING)
            self.learn_offline(n_updates, progress_bar=progress_bar)


class _UpdateProgressBar(ProgressBarCallback):
    def _on_step(self) -> bool:
        self.pbar.update(1)  # SB3's counts a step for each environment
        return True
