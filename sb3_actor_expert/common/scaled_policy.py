from collections.abc import Mapping
from typing import Any, Self

import cloudpickle
import numpy as np
import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.data.checks import check_finite
from sb3_actor_expert.common.devices import as_tensors, choose_device, lacks_float64
from sb3_actor_expert.common.normalization import ObservationNormalizer
from sb3_actor_expert.common.saving.files import atomic_write, refusing_damage
from sb3_actor_expert.common.saving.formats import FORMAT_VERSION, check_format, migrate_policy_arguments, migrate_weights
from sb3_actor_expert.common.types import Observation


class ScaledPolicy(BasePolicy):
    """A policy whose networks give scaled actions, and whose every action lies inside the space."""

    actions: Actions

    def predict(
        self, observation: Observation, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """As in SB3. A batch of actions from a Dict or a Tuple is an array of dicts or tuples, as a ``VecEnv`` takes."""
        self.set_training_mode(False)
        obs, is_batch = self.obs_to_tensor(observation)
        with th.no_grad():
            return self.as_predicted(self.act(obs, obs, deterministic), is_batch), state

    def act(self, obs: PyTorchObs, raw_obs: PyTorchObs, deterministic: bool) -> Any:
        """
        A batch of actions in the environment's units.

        :param raw_obs: ``obs`` as it was before any ``VecNormalize``
        """
        return self.unscale_action(self._predict(obs, deterministic).cpu().numpy().reshape(-1, *self.actions.shape))

    def as_predicted(self, actions: Any, is_batch: bool) -> Any:
        rows = structure.to_rows(self.action_space, actions)
        return rows if is_batch else rows[0] if rows.dtype == object else rows.squeeze(axis=0)

    def obs_to_tensor(self, observation: Observation) -> tuple[PyTorchObs, bool]:
        if isinstance(observation, tuple) and len(observation) == 2 and isinstance(observation[1], dict):
            raise ValueError(
                "You have passed a tuple to the predict() function instead of a Numpy array or a Dict. You are probably "
                "mixing Gym API with SB3 VecEnv API: Gymnasium's `reset` returns the observation and an info dict."
            )
        if lacks_float64(device := self.device):
            observation = structure.map_parts(lambda part: part.cpu().numpy(), as_tensors(observation, device))
        converted = super().obs_to_tensor(observation)
        # A search over NaN values would return an arbitrary action, and no error
        check_finite("observation", observation)
        return converted

    def scale_action(self, action: Any) -> np.ndarray:
        return self.actions.scale(action)

    def unscale_action(self, scaled_action: np.ndarray) -> Any:
        if np.isnan(scaled_action).any():
            raise ValueError("The policy's action is NaN: training has diverged")
        return self.actions.unscale(scaled_action)

    @property
    def squash_output(self) -> bool:
        return True

    def set_training_mode(self, mode: bool) -> None:
        # SB3 calls this at every step, and visiting each submodule costs more than acting does
        if mode != self.training:
            self.train(mode)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        devices = [th.device(arg) for arg in (*args, *kwargs.values()) if isinstance(arg, str | th.device)]
        if any(map(lacks_float64, devices)):
            self.float()
        return super().to(*args, **kwargs)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """Like torch's, and it takes the weights of earlier releases too."""
        return super().load_state_dict(migrate_weights(state_dict), *args, **kwargs)

    def save(self, path: str) -> None:
        """Save the policy as SB3 does. If saving fails, a file that was at ``path`` stays whole."""
        header: dict[str, Any] = {
            "class": f"{type(self).__name__} of {type(self).__module__}",
            "format_version": FORMAT_VERSION,
        }
        if (constraint := getattr(self, "constraint", None)) is not None:
            header["constraint"] = cloudpickle.dumps(constraint.function)
        with atomic_write(path) as file:
            th.save(header | {"state_dict": self.state_dict(), "data": self._get_constructor_parameters()}, file)

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Self:
        with refusing_damage(path, "policy"):
            saved = th.load(path, map_location="cpu", weights_only=False)
        check_format(path, saved.get("format_version", FORMAT_VERSION))
        try:
            policy = cls(**migrate_policy_arguments(saved["data"], ObservationNormalizer))
            if "constraint" in saved:
                policy.set_constraint(cloudpickle.loads(saved["constraint"]))  # type: ignore[operator]
            policy.load_state_dict(saved["state_dict"])
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(f"{path} was saved by {saved.get('class', 'another class')}, and is no {cls.__name__}") from error
        return policy.to(choose_device(device))
