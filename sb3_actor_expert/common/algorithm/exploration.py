from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import PyTorchObs, RolloutReturn
from stable_baselines3.common.utils import obs_as_tensor

from sb3_actor_expert.common.algorithm.execution import Execution
from sb3_actor_expert.common.policies import QPolicy

#: By default, uniform actions fade out over half of a model's first run, and over at most this many steps
MAX_UNIFORM_STEPS = 10_000


@th.no_grad()
def explore(policy: QPolicy, obs: PyTorchObs) -> dict[str, th.Tensor]:
    return {"actions": policy(obs, deterministic=False)}


class Exploration(Execution):
    """Chooses the actions of training."""

    #: What ``uniform_steps=None`` stands for. It stays 0 in a model that is given trained weights.
    _default_uniform_steps = 0.0
    #: On a GPU: an observation, its actions, and the event of their arrival on the CPU
    _queued_actions: tuple[Any, th.Tensor, th.cuda.Event] | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_queued_actions"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._queued_actions = None
        result = super()._setup_learn(*args, **kwargs)
        if self.policy.n_transitions == 0:
            run_length = self._n_transitions + self._total_timesteps - self.num_timesteps
            self._default_uniform_steps = min(run_length / 2, MAX_UNIFORM_STEPS)
        return result

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like SB3's, but through the compiled policy, and with uniform actions that fade out instead of stopping."""
        actions = self.policy.actions
        if self.num_timesteps < learning_starts:
            scaled = actions.uniform(n_envs)
        else:
            scaled = self._policy_actions().reshape(n_envs, *self.action_space.shape).copy()
            uniform_steps = self._default_uniform_steps if self.uniform_steps is None else self.uniform_steps
            if self._n_transitions < uniform_steps:
                uniform = np.random.uniform(0, uniform_steps, n_envs) > self._n_transitions
                scaled[uniform] = actions.uniform(n_envs)[uniform]
        if action_noise is not None:
            scaled = actions.project(scaled + action_noise())
        return self.policy.unscale_action(scaled), scaled

    def _policy_actions(self) -> np.ndarray:
        if self._predict_is_overridden():
            assert self._last_obs is not None
            return self.policy.scale_action(self.predict(self._last_obs, deterministic=False)[0])
        if self._queued_actions is not None and self._queued_actions[0] is self._last_obs:
            _, scaled, arrival = self._queued_actions
            arrival.synchronize()
            return scaled.numpy()
        return self._policy_actions_on_device().cpu().numpy()

    def _predict_is_overridden(self) -> bool:
        """SB3's rollouts call ``predict``, so users override it to change them."""
        methods = [getattr(owner.predict, "__func__", None) for owner in (self, self.policy)]
        return methods != [BaseAlgorithm.predict, BasePolicy.predict]

    def _policy_actions_on_device(self) -> th.Tensor:
        obs = obs_as_tensor(self._last_obs, th.device("cpu"))  # type: ignore[arg-type]
        return self._execute(explore, (obs,))["actions"]

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)
        if self.device.type == "cuda" and self.num_timesteps >= self.learning_starts:
            # Queued ahead of the update, the next action does not wait for it, and the environment steps while it runs
            scaled = self._policy_actions_on_device().to("cpu", non_blocking=True)
            self._queued_actions = self._last_obs, scaled, th.cuda.current_stream(self.device).record_event()
        return rollout
