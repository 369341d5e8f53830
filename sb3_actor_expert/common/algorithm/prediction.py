from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.space import as_array
from sb3_actor_expert.common.base import CheckedOffPolicyAlgorithm
from sb3_actor_expert.common.data.vec_normalize import ObservationScaling
from sb3_actor_expert.common.devices import as_tensors
from sb3_actor_expert.common.types import Observation


class Prediction(CheckedOffPolicyAlgorithm):
    """What a model answers: actions, and their values."""

    #: Whether the policy expects observations that went through ``VecNormalize``
    _trained_normalized = False
    #: Saved with a model that has a constraint, which needs raw observations even where there is no environment
    _saved_scaling: ObservationScaling | None = None

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._note_normalization()
        return super()._setup_learn(*args, **kwargs)

    def _note_normalization(self) -> None:
        if self.env is not None:
            self._trained_normalized = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
            self._saved_scaling = None

    def _scaling(self) -> ObservationScaling | None:
        env = self._vec_normalize_env
        return self._saved_scaling if env is None else ObservationScaling.of(env)

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self.constraint is not None:
            self._saved_scaling = self._scaling()
        super().save(*args, **kwargs)

    def predict(
        self, observation: Observation, state: Any = None, episode_start: np.ndarray | None = None, deterministic: bool = False
    ) -> tuple[Any, Any]:
        """As in SB3. A batch of actions from a Dict or a Tuple is an array of dicts or tuples, as a ``VecEnv`` takes."""
        if self.constraint is None:
            return super().predict(observation, state, episode_start, deterministic)
        self.policy.set_training_mode(False)
        obs, is_batch = self.policy.obs_to_tensor(observation)
        nearest, farthest = self.raw_observations(obs)
        with th.no_grad():
            with th.random.fork_rng([self.device] if self.device.type == "cuda" else [], enabled=farthest is not None):
                other = None if farthest is None else self.policy.act(obs, farthest, deterministic)
            actions = self.policy.act(obs, nearest, deterministic)
        if other is not None and not np.allclose(self.policy.scale_action(actions), self.policy.scale_action(other)):
            raise ValueError(
                "VecNormalize has clipped a part of the observation that `constraint` depends on: pass it `clip_obs=np.inf`"
            )
        return self.policy.as_predicted(actions, is_batch), state

    def raw_observations(self, obs: PyTorchObs) -> tuple[PyTorchObs, PyTorchObs | None]:
        """A batch as it was before ``VecNormalize``. If that clipped it, the truth lies between the two results."""
        env, scaling, space = self._vec_normalize_env, self._scaling(), self.observation_space
        if scaling is None:
            return obs, None
        seen = structure.map_parts(lambda part: part.cpu().numpy(), obs)
        if env is not None and hasattr(env, "old_obs") and structure.are_equal(space, env.normalize_obs(env.old_obs), seen):
            return as_tensors(env.old_obs, self.device), None

        def to_tensor(part: np.ndarray, part_space: spaces.Space) -> th.Tensor:
            return as_tensors(part.astype(part_space.dtype), self.device)

        nearest, farthest = scaling.undo(seen), scaling.undo(seen, farthest=True)
        is_clipped = not structure.are_equal(space, nearest, farthest)
        return structure.map_parts(to_tensor, nearest, space), structure.map_parts(
            to_tensor, farthest, space
        ) if is_clipped else None

    def q_values(self, observation: Observation, actions: Any) -> np.ndarray:
        """
        The learned values of actions, as the minimum over the critics.

        Actions and values are in the units of the environment that the model was given,
        so under ``VecNormalize`` observations and values are normalized ones.

        :param observation: One observation or a batch, as for ``predict``
        :param actions: One action or a batch. Their leading axes broadcast against the batch of observations:
            one observation takes any array of actions, and B observations take (B, ...) or (N, B, ...).
            For a Dict or a Tuple, they are a dict or a tuple of such arrays, or what ``predict`` returns.
        :return: The values, shaped like the broadcast leading axes
        """
        obs, batched = self.policy.obs_to_tensor(observation)
        if isinstance(self.action_space, spaces.Box):
            actions = as_array(np.asarray(actions), self.action_space.shape, "`actions`")
        scaled, action_shape = self.policy.scale_action(actions), self.policy.actions.shape
        self.policy.set_training_mode(False)
        with th.no_grad():
            features = self.critic.features(obs)
            shape = np.broadcast_shapes(scaled.shape[: scaled.ndim - len(action_shape)], (len(features),) if batched else ())
            candidates = features.new_tensor(np.broadcast_to(scaled, shape + action_shape))
            q = self.critic.q_function(features)
            values = self.critic.value_scale.denormalize(q(candidates.reshape(-1, len(features), self.critic.action_dim)))
        return values.cpu().numpy().reshape(shape)
