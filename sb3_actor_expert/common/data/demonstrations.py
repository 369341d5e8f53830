"""Records what a controller does in an environment."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecTransposeImage, unwrap_vec_normalize, unwrap_vec_wrapper

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.data.buffers import find_terminations
from sb3_actor_expert.common.data.validation import check_column
from sb3_actor_expert.common.data.vec_normalize import raw_outputs
from sb3_actor_expert.common.types import Observation

#: Maps the observations of all the environments, and whether each starts an episode, to an action for each
Policy = Callable[[Observation, np.ndarray], Any]


def record(controller: Any, env: VecEnv, n_steps: int, make_feasible: Callable[[Observation, Any], Any]) -> dict[str, Any]:
    """
    Columns of ``n_steps`` transitions from each environment, in the environment's own units.

    :param make_feasible: Maps a batch of observations and one of actions to the actions to take
    """
    policy = _from_model(controller) if hasattr(controller, "predict") else _from_function(controller, env)
    steps = []
    with raw_outputs(unwrap_vec_normalize(env)):
        obs: Any = copy.deepcopy(env.reset())
        dones = np.ones(env.num_envs, dtype=bool)
        for step in range(n_steps):
            # Checked first, so that a bad action never reaches the plant
            proposed = np.fromiter(policy(copy.deepcopy(obs), dones), dtype=object)
            name = "the controller's actions"
            actions = check_column(name, proposed, env.action_space, is_bounded=True, first_row=step * env.num_envs)
            actions = make_feasible(obs, actions)
            new_obs, rewards, dones, infos = copy.deepcopy(
                env.step(structure.to_rows(env.action_space, copy.deepcopy(actions)))
            )
            next_obs = copy.deepcopy(new_obs)
            for index in dones.nonzero()[0].tolist():
                structure.map_parts(_row_setter(index), next_obs, infos[index]["terminal_observation"])
            truncations = dones & ~find_terminations(dones, infos)
            steps.append(
                {
                    "observations": obs,
                    "actions": actions,
                    "rewards": rewards,
                    "next_observations": next_obs,
                    "terminations": dones & ~truncations,
                    "truncations": truncations | (step == n_steps - 1),
                }
            )
            obs = new_obs
    return structure.map_parts(lambda *parts: np.concatenate(np.stack(parts, axis=1)), *steps)


def _row_setter(index: int) -> Callable[[np.ndarray, Any], None]:
    return lambda array, row: array.__setitem__(index, row)


def _from_function(function: Any, env: VecEnv) -> Policy:
    if not callable(function):
        raise ValueError(f"`controller` must be a function from observation to action, or an SB3 model, not {function!r}")
    transposer = unwrap_vec_wrapper(env, VecTransposeImage)
    space: Any = (env if transposer is None else transposer.venv).observation_space

    def as_given(part: np.ndarray, part_space: Any) -> np.ndarray:
        return part if part.shape[1:] == part_space.shape else part.transpose(0, 2, 3, 1)

    return lambda obs, _: map(function, structure.to_rows(space, structure.map_parts(as_given, obs, space)))


def _from_model(model: Any) -> Policy:
    # A copy, since the model may share the wrapper that is switched off while recording
    normalizer = copy.copy(model.get_vec_normalize_env()) if hasattr(model, "get_vec_normalize_env") else None
    state = None

    def policy(obs: Observation, episode_starts: np.ndarray) -> Any:
        nonlocal state
        seen = obs if normalizer is None else normalizer.normalize_obs(obs)
        actions, state = model.predict(seen, state=state, episode_start=episode_starts, deterministic=True)
        return actions

    return policy
