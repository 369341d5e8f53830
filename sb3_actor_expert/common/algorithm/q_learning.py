import math
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, ClassVar, Self

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import update_learning_rate

from sb3_actor_expert.common.algorithm.exploration import Exploration
from sb3_actor_expert.common.algorithm.metrics import MetricsWindow
from sb3_actor_expert.common.algorithm.prediction import Prediction
from sb3_actor_expert.common.algorithm.recording import Recording
from sb3_actor_expert.common.algorithm.resuming import Resuming
from sb3_actor_expert.common.algorithm.update import QLearningUpdate, apply_update
from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.devices import training_threads
from sb3_actor_expert.common.saving.run_state import restore_callbacks

#: The value scale forgets an extreme over about this many passes through the buffer, in each of which it may be renewed
PASSES_TO_FORGET = 20
#: A pass counts as at least this many updates, so that the networks can follow the scale
MIN_UPDATES_A_PASS = 50
#: Reading the metrics makes the host wait for a GPU, so there they are logged only this often
GPU_LOG_INTERVAL = 100


class ContinuousQLearning(Prediction, Resuming, Exploration, Recording):
    """Q-learning with continuous actions. The policy says how Q is represented and how its argmax is found."""

    update_class: ClassVar[type[QLearningUpdate]] = QLearningUpdate

    def _setup_model(self) -> None:
        super()._setup_model()
        self._metrics = MetricsWindow()

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_metrics"]

    def _log_rates(self, rates: dict[str, float]) -> None:
        self.logger.record("train/learning_rate", rates["critic"])

    def make_update(self, **fields: Any) -> QLearningUpdate:
        """The update, with the model's current settings."""
        coverage = self._coverage()
        # New statistics change the values of all the states at once, and only those in the buffer get corrected.
        # So the statistics stay put for much longer than the weights do.
        trust = coverage**4
        updates_a_pass = max(self._count_stored() / self.batch_size, MIN_UPDATES_A_PASS)
        # Hope for states or actions that the data lacks would lead a trained policy astray
        default_pessimism = 1 if self._has_terminated else max(1 - trust, self._anchor())
        return self.update_class.from_attributes(
            self,
            learning_rates=self._learning_rates(coverage),
            trust=trust,
            forgetting=trust / PASSES_TO_FORGET / updates_a_pass,
            pessimism=float(default_pessimism if self.pessimism is None else self.pessimism),
            **fields,
        )

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        self._pass_changes_to_buffers()
        update, networks = self.make_update(), self.policy.trained_networks()
        rates = {name: float(rate) for name, rate in update.learning_rates.items()}
        for name, network in networks.items():
            # A compiled update takes the rate as an input, but callbacks read it from the optimizer
            update_learning_rate(network.optimizer, rates[name])
        optimizers = [network.optimizer for network in networks.values()]

        self._metrics.clear()
        for _ in range(gradient_steps):
            batch = self._sample(batch_size or self.batch_size)
            step = replace(update, tau=0.0) if self._n_updates % self.target_update_interval else update
            self._metrics.add(self._execute(apply_update, (step, batch), optimizers))
            self._n_updates += 1
        self.policy.n_transitions.clamp_(min=self._n_transitions)

        self._log_rates(rates)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        if self.device.type == "cpu":
            self._read_results()

    def _read_results(self) -> None:
        """Log the metrics of the latest updates, and raise what went wrong in them."""
        if self.policy.constraint is not None:
            self.policy.constraint.raise_faults()
        self._metrics.log(self.logger, self.num_timesteps)

    def _on_step(self) -> None:
        if self.num_timesteps % GPU_LOG_INTERVAL < self.n_envs:
            self._read_results()

    def dump_logs(self) -> None:
        self._read_results()
        super().dump_logs()

    def learn(
        self,
        total_timesteps: float,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        checkpoint: str | os.PathLike | None = None,
    ) -> Self:
        """
        Train as SB3 does. ``total_timesteps`` may be a whole float such as ``1e6``, or infinite if a callback stops.

        :param checkpoint: A folder in which to keep the whole run. If it holds one, that run goes on to the same total.
        """
        n_steps: Any = math.inf if total_timesteps == math.inf else check_int("total_timesteps", total_timesteps, low=0)
        tb_log_name = tb_log_name or self.name
        with training_threads(), ExitStack() as stack:
            folder = None if checkpoint is None else stack.enter_context(self._open_checkpoint(checkpoint))
            if saved := folder and folder.read():
                self._restore_run(saved)
                n_steps, reset_num_timesteps = self._first_step + n_steps - self.num_timesteps, False
                if n_steps <= 0:
                    return self
                stack.enter_context(self._logging_to(saved["log_folder"]))
            else:
                self._prepare_to_learn(progress_bar)
                self._first_step = 0 if reset_num_timesteps else self.num_timesteps
            total_timesteps, callback = self._setup_learn(n_steps, callback, reset_num_timesteps, tb_log_name, progress_bar)
            if saved:
                restore_callbacks(callback, saved["callbacks"])
            callback.on_training_start(locals(), globals())
            between_steps = stack.enter_context(self._saving_to(folder, callback)) if folder else lambda: None
            self._run(callback, log_interval, between_steps)
            callback.on_training_end()
            self._read_results()
        return self

    def _prepare_to_learn(self, progress_bar: bool) -> None:
        """Called before the first step of a run."""

    def _run(self, callback: BaseCallback, log_interval: int | None, between_steps: Callable[[], None]) -> None:
        """SB3's loop, but with a number of updates that may vary."""
        total_timesteps = self._total_timesteps
        try:
            while self.num_timesteps < total_timesteps:
                rollout = self.collect_rollouts(
                    self.env,
                    callback=callback,
                    train_freq=self.train_freq,
                    replay_buffer=self.replay_buffer,
                    action_noise=self.action_noise,
                    learning_starts=self.learning_starts,
                    log_interval=log_interval,
                )
                if not rollout.continue_training:
                    return
                gradient_steps = self._gradient_steps(rollout.episode_timesteps)
                if self.num_timesteps > self.learning_starts and self._can_sample() and gradient_steps > 0:
                    self.train(gradient_steps=gradient_steps, batch_size=self.batch_size)
                between_steps()
        except BaseException:
            self._last_obs = None  # The environment may be a step ahead of it, so resuming starts a new episode
            raise
