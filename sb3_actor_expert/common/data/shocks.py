import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert.common.data.batch import Batch
from sb3_actor_expert.common.data.buffers import count_terminations


class ShockLimiter:
    """
    Limits a reward that dwarfs all the others, until the buffer shows that it recurs.

    One such reward would stretch the value scale, and shake every value whenever it is drawn. The buffer keeps it in full.
    """

    #: A reward counts in full once the buffer holds this many of about its size
    N_WITNESSES = 3
    #: Until then it counts for at most this many times the largest reward that has them
    FACTOR = 3
    #: The buffer is searched when a batch holds a reward of a new size, and at least once in this many batches
    SEARCH_INTERVAL = 1000

    def __init__(self) -> None:
        self._largest_accepted = 0.0
        self._n_batches = 0

    def __call__(self, batch: Batch, buffer: ReplayBuffer, env: VecNormalize | None) -> Batch:
        self._n_batches += 1
        largest = float(np.abs(batch.rewards.numpy()).max())
        if largest <= self._largest_accepted and self._n_batches % self.SEARCH_INTERVAL:
            return batch

        stored = buffer.rewards[: buffer.size()].ravel()
        sizes = np.abs(stored if env is None else env.normalize_reward(stored))
        witnessed = np.partition(sizes, -self.N_WITNESSES)[-self.N_WITNESSES] if len(sizes) >= self.N_WITNESSES else 0
        limit = self.FACTOR * float(witnessed) * getattr(buffer, "n_steps", 1)
        # Among rewards of zero, the first few others have nothing to be compared with
        if not 0 < limit < sizes.max():
            self._largest_accepted = max(limit, largest)
            return batch

        self._largest_accepted = limit
        limited = batch.rewards.clamp(-limit, limit)
        if count_terminations(buffer) < self.N_WITNESSES:
            # A large reward that ends an episode, where hardly any has ended, is a goal that was just found
            limited = limited.where(batch.dones == 0, limited.maximum(batch.rewards))
        return batch._replace(rewards=limited)
