from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.type_aliases import PyTorchObs, RolloutReturn

from sb3_actor_expert.common.actions.holding import HeldDraws
from sb3_actor_expert.common.algorithm.execution import Execution
from sb3_actor_expert.common.algorithm.prediction import Prediction
from sb3_actor_expert.common.data.barren import BarrenEpisodes
from sb3_actor_expert.common.data.buffers import find_terminations
from sb3_actor_expert.common.devices import as_tensors
from sb3_actor_expert.common.policies import QPolicy
from sb3_actor_expert.common.scaled_policy import ScaledPolicy
from sb3_actor_expert.common.structure import map_parts, to_rows
from sb3_actor_expert.common.types import Observation

#: By default, uniform actions fade out over half of a model's first run, and over at most this many steps
MAX_UNIFORM_STEPS = 10_000
#: By default, this is the chance of a uniform action later on, if no recent episode has found any reward
SEARCH_CHANCE = 0.5
#: A constraint is tried on this many uniform actions before a run, so that most of its faults show at once
N_CONSTRAINT_TRIALS = 64


@th.no_grad()
def explore(
    policy: QPolicy, obs: PyTorchObs, raw_obs: PyTorchObs | None, shares: th.Tensor, noise: th.Tensor
) -> dict[str, th.Tensor]:
    with policy.exploring():
        return {"actions": policy.propose_with(obs, shares, noise, policy.projection(obs if raw_obs is None else raw_obs))}


class Exploration(Execution):
    """Chooses the actions of training."""

    #: What ``uniform_steps=None`` stands for. It stays 0 in a model that is given trained weights.
    _default_uniform_steps = 0.0
    #: The random numbers behind the uniform actions, and behind the policy's
    _draws: tuple[HeldDraws, HeldDraws] | None = None
    #: On a GPU: an observation, its actions, and the event of their arrival on the CPU
    _queued_actions: tuple[Any, th.Tensor, th.cuda.Event] | None = None

    def _setup_model(self) -> None:
        super()._setup_model()
        self._barren: BarrenEpisodes = vars(self).get("_barren") or BarrenEpisodes()  # A loaded model has one

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_queued_actions", "_draws"]

    def _forget_episodes(self) -> None:
        super()._forget_episodes()
        self._draws = None
        self._barren.restart_episodes()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._queued_actions = None
        result = super()._setup_learn(*args, **kwargs)
        if self.policy.n_transitions == 0 and not self._n_logged:
            run_length = self._n_transitions + self._total_timesteps - self.num_timesteps
            self._default_uniform_steps = min(run_length / 2, MAX_UNIFORM_STEPS)
        if self.policy.constraint is not None:
            with th.random.fork_rng([]):
                trials = self.policy.actions.uniform_candidates(N_CONSTRAINT_TRIALS, self.n_envs, th.device("cpu"))
            self.policy.constraint.check(as_tensors(self._raw_obs(), self.device), trials.to(self.device))
        return result

    def _raw_obs(self) -> Any:
        return self._last_obs if self._vec_normalize_env is None else self._last_original_obs

    def _current_draws(self) -> tuple[HeldDraws, HeldDraws]:
        if self._draws is None:
            actions = self.policy.actions
            self._draws = (
                HeldDraws(np.random.random, self.n_envs, actions.dim),
                HeldDraws(np.random.standard_normal, self.n_envs, actions.n_continuous),
            )
            self._advance_draws(np.ones(self.n_envs, dtype=bool))
        return self._draws

    def _advance_draws(self, episode_starts: np.ndarray) -> None:
        uniform, noise = self._current_draws()
        # With one or two dimensions a held action may be a manoeuvre. With more it is a fall, worth it only in a search.
        share = max(1 / self.policy.actions.dim**3, self._search_share())
        max_hold, chance = self.max_hold * share, self._uniform_chance()
        # Later on, lasting noise would hide from the Expert how a plant answers a quick change, and the policy would ring
        noise.advance(episode_starts, max(round(max_hold * chance), 1))
        if chance:
            uniform.advance(episode_starts, max(round(max_hold), 1))

    def _store_transition(
        self, replay_buffer: Any, buffer_action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any
    ) -> None:
        super()._store_transition(replay_buffer, buffer_action, new_obs, reward, dones, infos)
        raw_reward = reward if self._vec_normalize_env is None else self._vec_normalize_env.old_reward
        self._barren.add(raw_reward, dones)
        self._judge_episodes(raw_reward, dones, find_terminations(dones, infos))
        self._advance_draws(dones)

    def _uniform_chance(self) -> float:
        uniform_steps = self._default_uniform_steps if self.uniform_steps is None else self.uniform_steps
        fading = 1 - self._n_transitions / uniform_steps if self._n_transitions < uniform_steps else 0.0
        return max(fading, SEARCH_CHANCE * self._search_share())

    def _search_share(self) -> float:
        """From 0 to 1, how far the model is still looking for a reward."""
        # An episode that terminates says something whatever its rewards
        is_searching = self.uniform_steps is None and not self._has_terminated and not self._n_logged
        return self._barren.share**2 if is_searching else 0.0

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Like SB3's, but through the compiled policy, and with uniform actions that fade out instead of stopping."""
        actions, (uniform, _) = self.policy.actions, self._current_draws()
        if self.num_timesteps < learning_starts and not self._n_logged:  # A plant with logs may not survive uniform actions
            scaled = actions.uniform(n_envs)
        else:
            scaled = self._policy_actions().reshape(n_envs, *actions.shape).copy()
            if chance := self._uniform_chance():
                is_uniform = uniform.shares[:, 0] < chance
                scaled[is_uniform] = actions.from_shares(uniform.values).reshape(scaled.shape)[is_uniform]
        if action_noise is not None:
            scaled = actions.add_noise(scaled, action_noise())
        if self.constraint is None:
            return to_rows(self.action_space, self.policy.unscale_action(scaled)), scaled
        feasible = self._make_feasible(self._raw_obs(), scaled)
        return to_rows(self.action_space, feasible), actions.scale(feasible)

    @th.no_grad()
    def _make_feasible(self, raw_obs: Observation, scaled: np.ndarray) -> Any:
        assert self.policy.constraint is not None
        return self.policy.constraint.apply_checked(as_tensors(raw_obs, self.device), as_tensors(scaled, self.device))

    def _policy_actions(self) -> np.ndarray:
        if self._predict_is_overridden():
            assert self._last_obs is not None
            with self.policy.exploring():
                return self.policy.scale_action(self.predict(self._last_obs, deterministic=False)[0])
        if self._queued_actions is not None and self._queued_actions[0] is self._last_obs:
            _, scaled, arrival = self._queued_actions
            arrival.synchronize()
            return scaled.numpy()
        return self._policy_actions_on_device().cpu().numpy()

    def _predict_is_overridden(self) -> bool:
        """SB3's rollouts call ``predict``, so users override it to change them."""
        methods = [getattr(owner.predict, "__func__", None) for owner in (self, self.policy)]
        return methods != [Prediction.predict, ScaledPolicy.predict]

    def _policy_actions_on_device(self) -> th.Tensor:
        (_, noise), needs_raw = self._current_draws(), self.constraint is not None and self._vec_normalize_env is not None
        inputs = self._last_obs, self._raw_obs() if needs_raw else None, noise.shares, noise.values
        return self._execute(explore, map_parts(lambda x: x if x is None else th.as_tensor(x), inputs))["actions"]

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> RolloutReturn:
        rollout = super().collect_rollouts(*args, **kwargs)
        if self.device.type == "cuda" and self.num_timesteps >= self.learning_starts:
            # Queued ahead of the update, the next action does not wait for it, and the environment steps while it runs
            scaled = self._policy_actions_on_device().to("cpu", non_blocking=True)
            self._queued_actions = self._last_obs, scaled, th.cuda.current_stream(self.device).record_event()
        return rollout
