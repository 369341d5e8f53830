import math
from dataclasses import replace
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import update_learning_rate

from sb3_actor_expert.common.algorithm.exploration import Exploration
from sb3_actor_expert.common.algorithm.metrics import MetricsWindow
from sb3_actor_expert.common.algorithm.persistence import Persistence
from sb3_actor_expert.common.algorithm.recording import Recording
from sb3_actor_expert.common.algorithm.update import QLearningUpdate, apply_update
from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.data.batch import sample_batch
from sb3_actor_expert.common.data.buffers import can_sample, count_transitions, set_n_steps
from sb3_actor_expert.common.data.shocks import ShockLimiter
from sb3_actor_expert.common.types import Observation

SelfQLearning = TypeVar("SelfQLearning", bound="ContinuousQLearning")

#: The value scale forgets an extreme over about this many passes through the buffer, in each of which it may be renewed
PASSES_TO_FORGET = 20
#: A pass counts as at least this many updates, so that the networks can follow the scale
MIN_UPDATES_A_PASS = 50
#: Reading the metrics makes the host wait for a GPU, so there they are logged only this often
GPU_LOG_INTERVAL = 100


class ContinuousQLearning(Persistence, Exploration, Recording):
    """Q-learning with continuous actions. The policy says how Q is represented and how its argmax is found."""

    update_class: ClassVar[type[QLearningUpdate]] = QLearningUpdate
    #: Whether the policy expects observations that went through ``VecNormalize``
    _trained_normalized = False

    def _setup_model(self) -> None:
        super()._setup_model()
        self._metrics, self._limit_shocks = MetricsWindow(), ShockLimiter()
        self._buffer_n_steps, self._buffer_gamma = self.n_steps, self.gamma
        if isinstance(self.replay_buffer, NStepReplayBuffer) and "gamma" not in self.replay_buffer_kwargs:
            self.replay_buffer.gamma = self.gamma  # Named as the class, it would use a default of its own

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_metrics", "_limit_shocks", "_buffer_n_steps", "_buffer_gamma"]

    def _log_rates(self, rates: dict[str, float]) -> None:
        self.logger.record("train/learning_rate", rates["critic"])

    def make_update(self) -> QLearningUpdate:
        """The update, with the model's current settings."""
        coverage = self._coverage()
        # New statistics change the values of all the states at once, and only those in the buffer get corrected.
        # So the statistics stay put for much longer than the weights do.
        trust = coverage**4
        updates_a_pass = max(count_transitions(self.replay_buffer) / self.batch_size, MIN_UPDATES_A_PASS)
        # Hope for states that the buffer lacks would lead a trained policy astray
        default_pessimism = 1 if self._has_terminated else 1 - trust
        return self.update_class.from_attributes(
            self,
            learning_rates=self._learning_rates(coverage),
            trust=trust,
            forgetting=trust / PASSES_TO_FORGET / updates_a_pass,
            pessimism=float(default_pessimism if self.pessimism is None else self.pessimism),
        )

    def _pass_changes_to_buffer(self, buffer: ReplayBuffer) -> None:
        """An n-step buffer has its own copies of ``n_steps`` and ``gamma``."""
        if self.n_steps != self._buffer_n_steps:
            set_n_steps(buffer, check_int("n_steps", self.n_steps), self.gamma)
        if self.gamma != self._buffer_gamma and isinstance(buffer, NStepReplayBuffer):
            buffer.gamma = self.gamma
        self._buffer_n_steps, self._buffer_gamma = self.n_steps, self.gamma

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        buffer, env = self.replay_buffer, self._vec_normalize_env
        assert buffer is not None
        self._pass_changes_to_buffer(buffer)
        update, networks = self.make_update(), self.policy.trained_networks()
        rates = {name: float(rate) for name, rate in update.learning_rates.items()}
        for name, network in networks.items():
            # A compiled update takes the rate as an input, but callbacks read it from the optimizer
            update_learning_rate(network.optimizer, rates[name])
        optimizers = [network.optimizer for network in networks.values()]

        self._metrics.clear()
        for _ in range(gradient_steps):
            batch = sample_batch(buffer, batch_size or self.batch_size, env)
            if self.policy.normalize_values:
                batch = self._limit_shocks(batch, buffer, env)
            step = replace(update, tau=0.0) if self._n_updates % self.target_update_interval else update
            self._metrics.add(self._execute(apply_update, (step, batch), optimizers))
            self._n_updates += 1
        self.policy.n_transitions.clamp_(min=self._n_transitions)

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
        """Train as SB3 does. ``total_timesteps`` may be a whole float such as ``1e6``, or infinite if a callback stops."""
        total: Any = math.inf if total_timesteps == math.inf else check_int("total_timesteps", total_timesteps, low=0)
        tb_log_name = tb_log_name or self.name
        try:
            total_timesteps, callback = self._setup_learn(total, callback, reset_num_timesteps, tb_log_name, progress_bar)
            callback.on_training_start(locals(), globals())
            while self.num_timesteps < total_timesteps and self._collect_and_train(callback, log_interval):
                pass
            callback.on_training_end()
        except BaseException:
            self._last_obs = None  # The environment may be a step ahead of it, so resuming starts a new episode
            raise
        self._metrics.log(self.logger, self.num_timesteps)
        return self

    def _collect_and_train(self, callback: BaseCallback, log_interval: int | None) -> bool:
        """One turn of SB3's loop, but with a number of updates that may vary. Returns whether to go on."""
        rollout = self.collect_rollouts(
            self.env,
            callback=callback,
            train_freq=self.train_freq,
            replay_buffer=self.replay_buffer,
            action_noise=self.action_noise,
            learning_starts=self.learning_starts,
            log_interval=log_interval,
        )
        gradient_steps = self._gradient_steps(rollout.episode_timesteps)
        is_ready = self.num_timesteps > self.learning_starts and can_sample(self.replay_buffer)
        if rollout.continue_training and is_ready and gradient_steps > 0:
            self.train(gradient_steps=gradient_steps, batch_size=self.batch_size)
        return rollout.continue_training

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
