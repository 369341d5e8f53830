"""What a model's arguments resolved to, in a form that can be compared across processes."""

import re
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.noise import VectorizedActionNoise

from sb3_actor_expert.common.arguments import argument_names, plain_numbers

#: These do not change what is learned
INCIDENTAL = ("env", "device", "verbose", "tensorboard_log", "stats_window_size", "compile", "_init_setup_model")


def describe_settings(model: BaseAlgorithm) -> dict[str, Any]:
    env = model.get_vec_normalize_env()
    arguments = {name: getattr(model, name, None) for name in argument_names(type(model)) if name not in INCIDENTAL}
    for name in ("learning_rate", "qf_learning_rate"):
        if callable(schedule := arguments.get(name)):
            arguments[name] = [float(schedule(remaining)) for remaining in (1.0, 0.75, 0.5, 0.25, 0.0)]
    wrapper = env and {name: getattr(env, name) for name in ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma")}
    # The first that differs is the one that an error names, so causes come before their effects
    settings = {"algorithm": type(model), "n_envs": model.n_envs} | arguments | {"policy": model.policy_class}
    settings |= {"observation_space": model.observation_space, "action_space": model.action_space}
    settings |= getattr(model.policy, "resolved_defaults", {}) | model.policy_kwargs | {"VecNormalize": wrapper}
    return {name: _describe(value) for name, value in settings.items() if name != "policy_kwargs"}


def _describe(value: Any) -> Any:
    if isinstance(value, spaces.Box):  # Its own text leaves out the middle of long bounds
        return f"{value}, checksum {zlib.crc32(value.low.tobytes() + value.high.tobytes())}"
    if isinstance(value, Mapping):
        return {key: _describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_describe(item) for item in value]
    if isinstance(value, VectorizedActionNoise):  # `learn` puts it around the user's
        return _describe(value.base_noise)
    if isinstance(value, np.generic | np.ndarray | int | float | str | None):
        return plain_numbers(value)
    return getattr(value, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(value))
