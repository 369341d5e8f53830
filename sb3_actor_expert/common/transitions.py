"""Transitions on their way into and out of the replay buffer."""

from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

Observation = np.ndarray | dict[str, np.ndarray]
Batch = ReplayBufferSamples | DictReplayBufferSamples

#: The observation statistics hold its fourth power
LARGEST_NUMBER = 1e75

_CPU = th.device("cpu")


def sample_batch(buffer: ReplayBuffer, batch_size: int, env: VecNormalize | None) -> Batch:
    """Sample onto the CPU: the buffer's own copy to a GPU would wait for the previous update to finish."""
    device, buffer.device = buffer.device, _CPU
    try:
        return buffer.sample(batch_size, env=env)
    finally:
        buffer.device = device


def check_finite(name: str, value: Any, step: int | None = None) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            check_finite(f"{name} {key!r}", part, step)
    elif not float(np.abs(value).max(initial=0)) <= LARGEST_NUMBER:
        when = "" if step is None else f" at step {step}"
        raise ValueError(f"The {name}{when} is NaN, infinite or beyond {LARGEST_NUMBER:g}: {value}")
