import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

from stable_baselines3.common import logger
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.save_util import load_from_zip_file

from sb3_actor_expert.common.algorithm.persistence import Persistence
from sb3_actor_expert.common.data.buffers import count_transitions
from sb3_actor_expert.common.data.logged import make_logged_buffer
from sb3_actor_expert.common.saving import run_state
from sb3_actor_expert.common.saving.checkpoint import Checkpoint
from sb3_actor_expert.common.saving.settings import INCIDENTAL, describe_settings
from sb3_actor_expert.common.saving.signals import DeferredSignals


class Resuming(Persistence):
    """Keeps a run in a checkpoint, and goes on from one."""

    def _open_checkpoint(self, folder: str | os.PathLike) -> Checkpoint:
        settings = describe_settings(self)
        if self.logged_buffer is not None:  # A script may also leave its data to the checkpoint
            settings["number of added transitions"] = count_transitions(self.logged_buffer)
        return Checkpoint(folder, settings)

    def _run_state(self, callback: BaseCallback) -> dict[str, Any]:
        assert self.replay_buffer is not None
        self.save(model := io.BytesIO())
        return {
            "model": model.getvalue(),
            "replay_buffer": run_state.buffer_state(self.replay_buffer),
            "logged_buffer": self.logged_buffer and run_state.buffer_state(self.logged_buffer),
            "normalizer": run_state.normalizer_state(self._vec_normalize_env),
            "callbacks": run_state.callback_states(callback),
            "log_folder": self.tensorboard_log and os.path.basename(self.logger.get_dir() or ""),
            "generators": run_state.generator_states(self.device),
        }

    def _restore_run(self, state: dict[str, Any]) -> None:
        """All but the callbacks, which ``learn`` has yet to put together."""
        assert self.replay_buffer is not None and self.env is not None
        attributes, parameters, _ = load_from_zip_file(io.BytesIO(state["model"]), device="cpu")
        own = {*INCIDENTAL, "_stats_window_size", "observation_space", "action_space", "policy_class", "constraint"}
        vars(self).update({name: value for name, value in (attributes or {}).items() if name not in own})
        self.set_parameters(parameters, device=self.device)
        # Taken out of `state`, so that a large buffer is not held twice
        run_state.restore_buffer(self.replay_buffer, state.pop("replay_buffer"))
        if logged := state.pop("logged_buffer"):
            self.logged_buffer = make_logged_buffer(like=self.replay_buffer)
            run_state.restore_buffer(self.logged_buffer, logged)
        self._setup_lr_schedule()
        if self._vec_normalize_env is not None:
            vars(self._vec_normalize_env).update(state["normalizer"])
        run_state.restore_generators(state["generators"], self.device)

        # An environment cannot be saved, so it starts a new episode. With its first seed, it would repeat the first ones.
        self._last_obs = None
        if self.seed is not None:
            self.env.seed(self.seed + self.num_timesteps)

    @contextlib.contextmanager
    def _logging_to(self, folder: str | None) -> Iterator[None]:
        """Inside this, SB3 leaves the run in its own TensorBoard folder. It would go on in the newest one."""
        is_custom = self._custom_logger
        if folder and self.tensorboard_log and not is_custom:
            formats = ["tensorboard", *["stdout"] * (self.verbose >= 1)]
            self.set_logger(logger.configure(os.path.join(self.tensorboard_log, folder), formats))
        try:
            yield
        finally:
            self._custom_logger = is_custom

    @contextlib.contextmanager
    def _saving_to(self, checkpoint: Checkpoint, callback: BaseCallback) -> Iterator[Callable[[], None]]:
        """Gives a function to call between steps, which saves when that is due. However this is left, it saves then too."""
        saved_at = None

        def save() -> None:
            nonlocal saved_at
            # Weights that have diverged must not replace good ones
            if saved_at != self.num_timesteps and all(weight.isfinite().all() for weight in self.policy.parameters()):
                saved_at = self.num_timesteps
                checkpoint.write(self._run_state(callback))

        def save_if_due() -> None:
            if signals.pending or checkpoint.is_due:
                save()
            if signals.pending:
                signals.deliver()

        with DeferredSignals() as signals:
            try:
                yield save_if_due
            finally:
                save()
