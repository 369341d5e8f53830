import copy
from typing import Any, Self

import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.type_aliases import GymEnv

from sb3_actor_expert.common.algorithm.replay import Replay
from sb3_actor_expert.common.arguments import argument_names, check_int, check_names, plain_numbers
from sb3_actor_expert.common.base import NOT_YET_MADE
from sb3_actor_expert.common.data.buffers import set_n_steps
from sb3_actor_expert.common.devices import choose_device
from sb3_actor_expert.common.saving.defaults import saved_defaults
from sb3_actor_expert.common.saving.files import atomic_write, refusing_damage
from sb3_actor_expert.common.saving.formats import (
    FORMAT_VERSION,
    check_format,
    migrate_model,
    migrate_optimizer,
    missing_arguments,
    read_saved_model,
)
from sb3_actor_expert.common.types import PathOrFile


class Persistence(Replay):
    """Saving and loading of a model and of its replay buffer."""

    #: What the arguments missing from ``policy_kwargs`` resolved to when the model was first built
    _policy_defaults: dict[str, Any]

    def _setup_model(self) -> None:
        self.device = vars(self).pop("_wanted_device", self.device)
        is_loaded_without_buffer = "_format_version" in vars(self) and self.replay_buffer is None
        migrate_model(vars(self), [cls.__name__ for cls in type(self).__mro__])
        if is_loaded_without_buffer:  # It may only ever predict, so the buffer's arguments are checked on a tiny one
            self._check_arguments()
            self.replay_buffer = self._make_buffer(1)
        with saved_defaults(getattr(self, "_policy_defaults", {})):
            super()._setup_model()
        self._algorithm, self._policy_defaults = self.name, self.policy.resolved_defaults
        if is_loaded_without_buffer:
            self.replay_buffer = NOT_YET_MADE

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "critic_target"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", *(f"{name}.optimizer" for name in self.policy.trained_networks())], []

    def get_parameters(self) -> dict[str, dict]:
        parameters = super().get_parameters()
        return {name: plain_numbers(state) if name.endswith("optimizer") else state for name, state in parameters.items()}

    def set_parameters(self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto") -> None:
        """Load weights and optimizers as SB3 does, from any release."""
        saved: Any = load_path_or_dict
        parameters: Any = dict(
            saved if isinstance(saved, dict) else load_from_zip_file(saved, load_data=False, device="cpu")[1]
        )
        for name, network in self.policy.trained_networks().items():
            if (key := f"{name}.optimizer") in parameters:
                # Without a copy, the optimizer would share its state with the model that gave it
                parameters[key] = migrate_optimizer(copy.deepcopy(parameters[key]), network.optimizer)
        super().set_parameters(parameters, exact_match, device)

    def save(self, path: PathOrFile, *args: Any, **kwargs: Any) -> None:
        """Save the model as SB3 does. If saving fails, a file that was at ``path`` stays whole."""
        with atomic_write(path, ".zip") as file:
            super().save(file, *args, **kwargs)

    @classmethod
    def load(
        cls,
        path: PathOrFile,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Self:
        """Load a model as SB3 does. Further keyword arguments replace the saved ones, and are checked like them."""
        own_names = ["print_system_info", "force_reset"]
        check_names("argument", kwargs, [*own_names, *(name for name in argument_names(cls) if name != "policy")])
        saved = read_saved_model(path, cls.name, replaced=[*(custom_objects or ()), *kwargs])
        effort = saved.get("effort", "medium")
        if kwargs.get("effort", effort) != effort:
            raise ValueError(f"`effort` picks the networks, so it must stay {effort!r}. The other arguments can change.")
        kwargs = {name: value for name, value in missing_arguments(saved).items() if name in argument_names(cls)} | kwargs
        if "stats_window_size" in kwargs:
            kwargs["_stats_window_size"] = check_int("stats_window_size", kwargs.pop("stats_window_size"))
        # SB3 would read the file onto the device, which may lack float64
        return super().load(path, env, "cpu", custom_objects, *args, _wanted_device=choose_device(device), **kwargs)

    def save_replay_buffer(self, path: PathOrFile) -> None:
        """Save the replay buffer and the added data as a pickle file. If saving fails, a file at ``path`` stays whole."""
        attributes = vars(self.replay_buffer)
        attributes.update(format_version=FORMAT_VERSION, logged_buffer=self.logged_buffer)
        try:
            with atomic_write(path, ".pkl") as file:
                super().save_replay_buffer(file)
        finally:
            del attributes["logged_buffer"]

    def load_replay_buffer(self, path: PathOrFile, truncate_last_traj: bool = True) -> None:
        """Load a replay buffer, and any added data saved with it. They take this model's ``n_steps`` and ``gamma``."""
        reader = copy.copy(self)  # So that a file which is refused leaves this model's buffer alone
        with refusing_damage(path, "replay buffer"):
            super(Persistence, reader).load_replay_buffer(path, truncate_last_traj)
        loaded: Any = reader.replay_buffer
        check_format(path, getattr(loaded, "format_version", FORMAT_VERSION))  # The buffers of SB3's algorithms have none
        shapes = {
            "obs_shape": get_obs_shape(self.observation_space),
            "action_dim": self.critic.action_dim,
            "n_envs": self.n_envs,
        }
        for name, expected in shapes.items():
            if getattr(loaded, name) != expected:
                raise ValueError(f"The buffer in {path} has {name} {getattr(loaded, name)}, but the model has {expected}")
        if self.replay_buffer_class is None and type(loaded) in (ReplayBuffer, NStepReplayBuffer):
            set_n_steps(loaded, self.n_steps, self.gamma)
        self.replay_buffer, self.logged_buffer = loaded, vars(loaded).pop("logged_buffer", None) or self.logged_buffer
