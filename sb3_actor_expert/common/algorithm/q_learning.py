import math
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import update_learning_rate

from sb3_actor_expert.common.algorithm.exploration import Exploration
from sb3_actor_expert.common.algorithm.metrics import MetricsWindow
from sb3_actor_expert.common.algorithm.persistence import Persistence
from sb3_actor_expert.common.algorithm.recording import Recording
from sb3_actor_expert.common.algorithm.update import QLearningUpdate, apply_update
from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.data.batch import sample_batch
from sb3_actor_expert.common.types import Observation

SelfQLearning = TypeVar("SelfQLearning", bound="ContinuousQLearning")

#: The default learning rate decays after this many updates
FULL_RATE_UPDATES = 20_000
#: Reading the metrics makes the host wait for a GPU, so there they are logged only this often
GPU_LOG_INTERVAL = 100


class ContinuousQLearning(Persistence, Exploration, Recording):
    """Q-learning with continuous actions. The policy says how Q is represented and how its argmax is found."""

    update_class: ClassVar[type[QLearningUpdate]] = QLearningUpdate
    #: Whether the policy expects observations that went through ``VecNormalize``
    _trained_normalized = False

    def _setup_model(self) -> None:
        super()._setup_model()
        self._metrics = MetricsWindow()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_metrics"]

    def _scheduled(self, schedule: Schedule) -> float:
        # The last rollout can overshoot the budget, where a linear schedule would turn negative
        return float(schedule(max(self._current_progress_remaining, 0.0)))

    def _learning_rates(self) -> dict[str, float]:
        rate = self._scheduled(self.lr_schedule)
        if self.learning_rate is None:
            # It decays with the updates. Progress would stay near its end for a user who calls `learn` in a loop.
            rate /= math.sqrt(max(self._n_updates / FULL_RATE_UPDATES, 1))
        return dict.fromkeys(self.policy.trained_networks(), rate)

    def _log_rates(self, rates: dict[str, float]) -> None:
        self.logger.record("train/learning_rate", rates["critic"])

    def make_update(self) -> QLearningUpdate:
        """The update, with the model's current settings."""
        return self.update_class.from_attributes(self, learning_rates=self._learning_rates())

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        assert self.replay_buffer is not None
        update, networks = self.make_update(), self.policy.trained_networks()
        rates = {name: float(rate) for name, rate in update.learning_rates.items()}
        for name, network in networks.items():
            # A compiled update takes the rate as an input, but callbacks read it from the optimizer
            update_learning_rate(network.optimizer, rates[name])
        optimizers = [network.optimizer for network in networks.values()]

        self._metrics.clear()
        for _ in range(gradient_steps):
            batch = sample_batch(self.replay_buffer, batch_size or self.batch_size, self._vec_normalize_env)
            self._metrics.add(self._execute(apply_update, (update, batch), optimizers))
            self._n_updates += 1

        self._log_rates(rates)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.device.type == "cpu":
            self._metrics.log(self.logger, self.num_timesteps)

    def _on_step(self) -> None:
        if self.num_timesteps % GPU_LOG_INTERVAL < self.n_envs:
            self._metrics.log(self.logger, self.num_timesteps)

    def dump_logs(self) -> None:
        self._metrics.log(self.logger, self.num_timesteps)
        super().dump_logs()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._trained_normalized = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        return super()._setup_learn(*args, **kwargs)

    def learn(
        self: SelfQLearning,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> SelfQLearning:
        """Train as SB3 does. ``total_timesteps`` may be a whole float such as ``1e6``."""
        total_timesteps = check_int("total_timesteps", total_timesteps, low=0)
        try:
            super().learn(total_timesteps, callback, log_interval, tb_log_name or self.name, reset_num_timesteps, progress_bar)
        except BaseException:
            self._last_obs = None  # The environment may be a step ahead of it, so resuming starts a new episode
            raise
        self._metrics.log(self.logger, self.num_timesteps)
        return self

    def q_values(self, observation: Observation, actions: np.ndarray) -> np.ndarray:
        """
        The learned values of actions, as the minimum over the critics.

        Actions and values are in the units of the environment that the model was given,
        so under ``VecNormalize`` observations and values are normalized ones.

        :param observation: One observation or a batch, as for ``predict``
        :param actions: One action or a batch. Their leading axes broadcast against the batch of observations:
            one observation takes any array of actions, and B observations take (B, ...) or (N, B, ...).
        :return: The values, shaped like the broadcast leading axes
        """
        obs, batched = self.policy.obs_to_tensor(observation)
        actions = np.asarray(actions)
        n_leading = actions.ndim - len(self.action_space.shape)
        if n_leading < 0 or actions.shape[n_leading:] != self.action_space.shape:
            raise ValueError(f"The shape of `actions`, {actions.shape}, must end in {self.action_space.shape}")
        self.policy.set_training_mode(False)
        with th.no_grad():
            features = self.critic.features(obs)
            shape = np.broadcast_shapes(actions.shape[:n_leading], (len(features),) if batched else ())
            scaled = np.broadcast_to(self.policy.scale_action(actions), shape + self.action_space.shape)
            candidates = features.new_tensor(scaled).reshape(-1, len(features), self.critic.action_dim)
            values = self.critic.value_scale.denormalize(self.critic.q_function(features)(candidates))
        return values.cpu().numpy().reshape(shape)
