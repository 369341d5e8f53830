import math
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import (
    MaybeCallback,
    PyTorchObs,
    RolloutReturn,
    Schedule,
    TrainFreq,
    TrainFrequencyUnit,
)
from stable_baselines3.common.utils import obs_as_tensor, update_learning_rate

from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.base import CheckedOffPolicyAlgorithm
from sb3_actor_expert.common.executor import Executor
from sb3_actor_expert.common.networks import ObservationModel, descend
from sb3_actor_expert.common.normalization import Scalar
from sb3_actor_expert.common.transitions import Batch, Observation, check_finite, sample_batch

SelfQLearning = TypeVar("SelfQLearning", bound="ContinuousQLearning")

#: With ``compile="auto"``, the number of updates that repays compiling
AUTO_COMPILE_UPDATES = 10_000
#: The default learning rate decays after this many updates
FULL_RATE_UPDATES = 20_000
#: Reading the metrics makes the host wait for a GPU, so there they are logged only this often
GPU_LOG_INTERVAL = 100


class ContinuousQLearning(CheckedOffPolicyAlgorithm):
    """Q-learning with continuous actions. The policy says how Q is represented and how its argmax is found."""

    #: What :meth:`_update` returns, in order
    metric_names: ClassVar[tuple[str, ...]] = ("critic_loss", "q_value")
    #: Whether the policy expects observations that went through ``VecNormalize``
    _trained_normalized = False

    def _setup_model(self) -> None:
        super()._setup_model()
        self._executor = Executor()
        self._next_action: tuple[Any, th.Tensor, th.cuda.Event] | None = None
        self._unlogged_metrics: th.Tensor | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_executor", "_next_action", "_unlogged_metrics"]

    def _update(self, batch: Batch, coefficients: dict[str, Scalar]) -> list[th.Tensor]:
        """One step of Q-learning. It runs eagerly or compiled, so it has fixed shapes and never reads a tensor's value."""
        critic, target = self.critic, self.critic_target
        gamma = coefficients["gamma"] if batch.discounts is None else batch.discounts
        rewards, discounts = batch.rewards.float().flatten(), (gamma * (1 - batch.dones)).float().flatten()
        critic.normalizer.update(batch.observations)
        features = critic.features(batch.observations)

        with th.no_grad():
            next_features = target.features(batch.next_observations)
            next_actions = self.policy.bootstrap_actions(batch.next_observations, next_features)
            next_actions = (next_actions + coefficients["target_noise"] * th.randn_like(next_actions)).clamp(-1, 1)
            actions = th.stack([batch.actions.float(), next_actions])
            next_values = target.next_values(th.stack([features, next_features]), actions).amin(dim=0)
            targets = rewards + discounts * target.value_scale.denormalize(next_values)
            targets = critic.value_scale.update(rewards, targets, coefficients["gamma"], coefficients["tau"])

        loss = critic.loss(th.stack([features, next_features]), actions, critic.value_scale.normalize(targets))
        descend(critic.optimizer, loss, coefficients["critic_rate"])
        critic.constrain()
        target.track(critic, coefficients["tau"])
        return [loss, targets.mean()]

    def _coefficients(self) -> dict[str, float]:
        """The numbers that :meth:`_update` uses, and that can change without compiling again."""
        rate = self._current_rate(self.lr_schedule)
        if self.learning_rate is None:
            # Not by progress, which would stay near its end for a user who calls `learn` in a loop
            rate /= math.sqrt(max(self._n_updates / FULL_RATE_UPDATES, 1))
        self.logger.record("train/learning_rate", rate)
        return {
            "critic_rate": rate,
            "gamma": float(self.gamma),
            "tau": float(self.tau),
            "target_noise": float(self.target_policy_noise),
        }

    def _structure(self) -> tuple[Any, ...]:
        """The settings that :meth:`_update` reads from the model, so that a callback which changes one compiles it again."""
        return ()

    def _trained_networks(self) -> dict[str, ObservationModel]:
        """By name. Each learns at the coefficient ``<name>_rate``."""
        return {"critic": self.critic}

    def _optimizers(self) -> list[th.optim.Optimizer]:
        return [network.optimizer for network in self._trained_networks().values()]

    def _current_rate(self, schedule: Schedule) -> float:
        # The last rollout can overshoot the budget, where a linear schedule would turn negative
        return float(schedule(max(self._current_progress_remaining, 0.0)))

    def _training_step(self, batch: Batch, coefficients: dict[str, Scalar]) -> th.Tensor:
        # Only features extractors depend on the mode, and switching it in here costs nothing once it is compiled
        self.policy.set_training_mode(False)
        extractors = [network.features_extractor.train() for network in self._trained_networks().values()]
        try:
            with th.enable_grad():
                return th.stack(self._update(batch, coefficients)).detach()
        finally:
            for extractor in extractors:
                extractor.eval()

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        assert self.replay_buffer is not None
        batch_size = batch_size or self.batch_size
        coefficients = self._coefficients()
        for name, network in self._trained_networks().items():
            # A compiled update takes the rate as an input, but callbacks read it from the optimizer
            update_learning_rate(network.optimizer, coefficients[f"{name}_rate"])
        metrics = []
        for _ in range(gradient_steps):
            batch = sample_batch(self.replay_buffer, batch_size, self._vec_normalize_env)
            structure = batch_size, batch.discounts is None, *self._structure()
            result = self._executor.call(self, self._training_step, (batch, coefficients), structure)
            metrics.append(result.clone() if gradient_steps > 1 else result)  # A CUDA graph overwrites its result
            self._n_updates += 1
        if metrics:
            self._unlogged_metrics = th.stack(metrics).mean(dim=0) if len(metrics) > 1 else metrics[0]
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.device.type == "cpu":
            self._log_metrics()

    def _log_metrics(self) -> None:
        metrics, self._unlogged_metrics = self._unlogged_metrics, None
        if metrics is not None:
            for name, value in zip(self.metric_names, metrics.tolist(), strict=True):
                if not math.isfinite(value):
                    raise ValueError(f"Training diverged: {name} is {value} at step {self.num_timesteps}")
                self.logger.record(f"train/{name}", value)

    def _on_step(self) -> None:
        if self.num_timesteps % GPU_LOG_INTERVAL < self.n_envs:
            self._log_metrics()

    def dump_logs(self) -> None:
        self._log_metrics()
        super().dump_logs()

    def _should_compile(self) -> bool:
        if self.compile != "auto":
            return bool(self.compile)
        assert isinstance(self.train_freq, TrainFreq)
        planned = max(self._total_timesteps - self.num_timesteps, 0)
        if self.gradient_steps >= 0:
            # The length of episodes is unknown, so training by the episode counts only what is done
            by_step = self.train_freq.unit == TrainFrequencyUnit.STEP
            planned = by_step * planned * self.gradient_steps // (self.train_freq.frequency * self.n_envs)
        return self._n_updates + planned >= AUTO_COMPILE_UPDATES

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self._executor.refresh(self)

    def _explore(self, obs: PyTorchObs) -> th.Tensor:
        with th.no_grad():
            return self.policy(obs, deterministic=False)

    def _start_action(self) -> th.Tensor:
        obs = obs_as_tensor(self._last_obs, th.device("cpu"))  # type: ignore[arg-type]
        return self._executor.call(self, self._explore, (obs,), self.n_envs)

    def _finish_action(self) -> th.Tensor:
        if self._next_action is not None and self._next_action[0] is self._last_obs:
            _, action, arrived = self._next_action
            arrived.synchronize()
            return action
        return self._start_action().cpu()

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)
        if self.device.type == "cuda" and self.num_timesteps >= self.learning_starts:
            # Queued ahead of the update, the next action does not wait for it, and the environment steps while it runs
            action = self._start_action().to("cpu", non_blocking=True)
            self._next_action = self._last_obs, action, th.cuda.current_stream(self.device).record_event()
        return rollout

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like SB3's, but through the compiled policy, and with uniform actions that fade out instead of stopping."""
        shape = (n_envs, *self.action_space.shape)
        if self.num_timesteps < learning_starts:
            actions = np.random.uniform(-1, 1, shape)
        else:
            actions = self._finish_action().numpy().reshape(shape).copy()
            if self._n_transitions < self.uniform_steps:
                uniform = np.random.uniform(0, self.uniform_steps, n_envs) > self._n_transitions
                actions[uniform] = np.random.uniform(-1, 1, shape)[uniform]
        if action_noise is not None:
            actions = np.clip(actions + action_noise(), -1, 1)
        return self.policy.unscale_action(actions), actions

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

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._executor.refresh(self)
        self._next_action = None
        self._trained_normalized = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        result = super()._setup_learn(*args, **kwargs)
        check_finite("observation", self._last_obs, self.num_timesteps)
        return result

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
        self._log_metrics()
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
