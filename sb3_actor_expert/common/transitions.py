"""Transitions on their way into and out of the replay buffer."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

Observation = np.ndarray | dict[str, np.ndarray]

_CPU = th.device("cpu")


class Batch(NamedTuple):
    """Replay samples. ``rewards`` and ``discounts`` are flat, and the discount of a terminal step is zero."""

    observations: PyTorchObs
    actions: th.Tensor
    next_observations: PyTorchObs
    rewards: th.Tensor
    discounts: th.Tensor


def sample_batch(buffer: ReplayBuffer, batch_size: int, gamma: float, env: VecNormalize | None) -> Batch:
    """Sample onto the CPU: the buffer's own copy to a GPU would wait for the previous update to finish."""
    device, buffer.device = buffer.device, _CPU
    try:
        data = buffer.sample(batch_size, env=env)
    finally:
        buffer.device = device
    discounts = (1 - data.dones) * (gamma if data.discounts is None else data.discounts)
    return Batch(
        data.observations,
        data.actions.float(),
        data.next_observations,
        data.rewards.float().view(-1),
        discounts.float().view(-1),
    )


def check_finite(name: str, value: Any, step: int | None = None) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            check_finite(f"{name} {key!r}", part, step)
    elif not np.isfinite(value).all():
        when = "" if step is None else f" at step {step}"
        raise ValueError(f"NaN or infinite {name}{when}: {value}")
