from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert.common.structure import map_parts

_CPU = th.device("cpu")


class Batch(NamedTuple):
    """Transitions from any kind of replay buffer. Actions are flat and scaled, and the other numbers are columns."""

    observations: PyTorchObs
    actions: th.Tensor
    rewards: th.Tensor
    next_observations: PyTorchObs
    #: 1 where the episode terminated, and 0 where it went on or reached a time limit
    dones: th.Tensor
    #: Gamma, to the power of the number of steps. A buffer of single steps leaves them to the model.
    discounts: th.Tensor | None = None
    #: Factors on each transition's loss, if the buffer's samples have them
    weights: th.Tensor | None = None
    #: Where the rows are a mix, whether each may hold the policy to its action. None stands for all.
    is_anchor: th.Tensor | None = None
    #: The observations and the next ones in the environment's own units, if a constraint needs them
    raw: tuple[PyTorchObs, PyTorchObs] | None = None

    @property
    def raw_observations(self) -> tuple[PyTorchObs, PyTorchObs]:
        return self.raw or (self.observations, self.next_observations)


def first_rows(observations: PyTorchObs, n: int) -> PyTorchObs:
    return map_parts(lambda part: part[:n], observations)


def sample_batch(buffer: ReplayBuffer, batch_size: int, env: VecNormalize | None, rows: np.ndarray | None = None) -> Batch:
    """:param rows: Those to take. By default the buffer chooses."""
    # A buffer copies its samples to its device, and a copy to a GPU would wait until the previous update has finished
    device, buffer.device = buffer.device, _CPU
    try:
        samples = buffer.sample(batch_size, env=env) if rows is None else buffer._get_samples(rows, env=env)
    finally:
        buffer.device = device
    batch = Batch._make(getattr(samples, name, None) for name in Batch._fields)
    return batch if batch.weights is None else batch._replace(weights=th.as_tensor(batch.weights))


def normalize_keeping_raw(batch: Batch, env: VecNormalize) -> Batch:
    """What ``env`` makes of a batch that was sampled without it."""
    raw = batch.observations, batch.next_observations
    obs, next_obs = (map_parts(th.as_tensor, env.normalize_obs(map_parts(th.Tensor.numpy, x))) for x in raw)
    rewards = th.as_tensor(env.normalize_reward(batch.rewards.numpy()))
    return batch._replace(observations=obs, rewards=rewards, next_observations=next_obs, raw=raw)


def mix_batches(first: Batch, second: Batch) -> Batch:
    """The rows of both in a random order, since parts of an update use only the first rows."""
    if first.weights is not None and second.weights is None:  # A custom buffer may give what a plain one does not
        second = second._replace(weights=th.ones(len(second.rewards), *first.weights.shape[1:]))
    order = np.random.permutation(len(first.rewards) + len(second.rewards))

    def mix(one: th.Tensor | None, other: th.Tensor | None) -> th.Tensor | None:
        return None if one is None or other is None else th.from_numpy(np.concatenate([one.numpy(), other.numpy()])[order])

    return Batch._make(map_parts(mix, tuple(first), tuple(second)))
