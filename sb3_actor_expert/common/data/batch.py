from typing import NamedTuple

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

_CPU = th.device("cpu")


class Batch(NamedTuple):
    """Transitions from any kind of replay buffer. Actions are flat and scaled, and the other numbers are columns."""

    observations: PyTorchObs
    actions: th.Tensor
    rewards: th.Tensor
    next_observations: PyTorchObs
    #: 1 where the episode terminated, and 0 where it went on or reached a time limit
    dones: th.Tensor
    #: Those of n-step returns. None stands for gamma.
    discounts: th.Tensor | None = None
    #: Factors on each transition's loss, if the buffer's samples have them
    weights: th.Tensor | None = None

    def first_observations(self, n: int) -> PyTorchObs:
        obs = self.observations
        return {key: part[:n] for key, part in obs.items()} if isinstance(obs, dict) else obs[:n]


def sample_batch(buffer: ReplayBuffer, batch_size: int, env: VecNormalize | None) -> Batch:
    # A buffer copies its samples to its device, and a copy to a GPU would wait until the previous update has finished
    device, buffer.device = buffer.device, _CPU
    try:
        samples = buffer.sample(batch_size, env=env)
    finally:
        buffer.device = device
    batch = Batch._make(getattr(samples, name, None) for name in Batch._fields)
    return batch if batch.weights is None else batch._replace(weights=th.as_tensor(batch.weights))
