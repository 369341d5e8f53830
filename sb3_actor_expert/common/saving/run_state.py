"""The parts of a run that a saved model leaves out: its buffer, its generators, its wrappers and its callbacks."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert.common.structure import map_parts

#: What SB3's callbacks remember. Without it, `EvalCallback` would overwrite its best model and its log.
_CALLBACK_PROGRESS = (
    *("n_calls", "last_time_trigger", "n_episodes"),
    *("best_mean_reward", "last_mean_reward", "last_best_mean_reward", "no_improvement_evals"),
    *("evaluations_results", "evaluations_timesteps", "evaluations_length", "evaluations_successes"),
)
#: Of a buffer: what belongs to the process, or follows from the model's settings
_NOT_SAVED = ("env", "device", "observation_space", "action_space")


def buffer_state(buffer: ReplayBuffer) -> dict[str, Any]:
    """Its attributes, without the rows that it has not filled. Nothing is copied."""
    n_rows = buffer.size() + 1  # With `optimize_memory_usage`, the next row is in use too

    def filled(value: Any) -> Any:
        return (
            value[:n_rows]
            if isinstance(value, np.ndarray) and value.shape[:2] == (buffer.buffer_size, buffer.n_envs)
            else value
        )

    return {name: map_parts(filled, value) for name, value in vars(buffer).items() if name not in _NOT_SAVED}


def restore_buffer(buffer: ReplayBuffer, state: dict[str, Any]) -> None:
    def restored(saved: Any, own: Any) -> Any:
        if isinstance(saved, dict) and isinstance(own, dict):
            return {key: restored(part, own.get(key)) for key, part in saved.items()}
        if not (isinstance(saved, np.ndarray) and isinstance(own, np.ndarray) and saved.ndim > 1 and len(saved) < len(own)):
            return saved
        # Unlike `zeros_like`, this takes memory only as it is filled
        whole = own if own.dtype == object else np.zeros(own.shape, own.dtype)
        whole[: len(saved)] = saved
        return whole

    vars(buffer).update(restored(state, vars(buffer)))


def generator_states(device: th.device) -> dict[str, Any]:
    states = {"python": random.getstate(), "numpy": np.random.get_state(), "torch": th.get_rng_state()}
    return states | ({"cuda": th.cuda.get_rng_state(device)} if device.type == "cuda" else {})


def restore_generators(states: dict[str, Any], device: th.device) -> None:
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])
    th.set_rng_state(states["torch"])
    if device.type == "cuda" and "cuda" in states:
        th.cuda.set_rng_state(states["cuda"], device)


def normalizer_state(env: VecNormalize | None) -> dict[str, Any]:
    return {name: value for name, value in vars(env).items() if name.endswith("_rms")} if env else {}


def callback_states(callback: BaseCallback) -> dict[str, list[dict[str, Any]]]:
    """By the name of their class, so that adding a callback of another kind does not mix them up."""
    states: dict[str, list[dict[str, Any]]] = {}
    for one in _family(callback):
        progress = {name: value for name, value in vars(one).items() if name in _CALLBACK_PROGRESS}
        states.setdefault(type(one).__name__, []).append(progress)
    return states


def restore_callbacks(callback: BaseCallback, states: dict[str, list[dict[str, Any]]]) -> None:
    remaining = {name: iter(progress) for name, progress in states.items()}
    for one in _family(callback):
        vars(one).update(next(remaining.get(type(one).__name__, iter(())), {}))


def _family(callback: Any) -> Iterator[BaseCallback]:
    if isinstance(callback, BaseCallback):
        yield callback
        children = getattr(callback, "callback", None), getattr(callback, "callback_on_new_best", None)
        for child in (*getattr(callback, "callbacks", ()), *children):
            yield from _family(child)
