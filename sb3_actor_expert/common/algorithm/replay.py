import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer

from sb3_actor_expert.common.algorithm.anchoring import Anchoring
from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.data.batch import Batch, mix_batches, normalize_keeping_raw, sample_batch
from sb3_actor_expert.common.data.buffers import (
    can_sample,
    count_terminations,
    count_transitions,
    recent_rows,
    samples_uniformly,
    set_n_steps,
)
from sb3_actor_expert.common.data.logged import sample_like
from sb3_actor_expert.common.data.shocks import ShockLimiter


class Replay(Anchoring):
    """Draws batches from the replay buffer, and from the logged data if there is any."""

    #: Whether an episode has ever ended other than at a time limit
    _has_terminated = False

    def _setup_model(self) -> None:
        super()._setup_model()
        self._shock_limiters = ShockLimiter(), ShockLimiter()
        self._buffer_n_steps, self._buffer_gamma = self.n_steps, self.gamma

    def _excluded_save_params(self) -> list[str]:
        own = ["_shock_limiters", "_buffer_n_steps", "_buffer_gamma"]
        return [*super()._excluded_save_params(), *own]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        self._count_experience()
        return super()._setup_learn(*args, **kwargs)

    def _buffers(self) -> list[ReplayBuffer]:
        return [buffer for buffer in (self.replay_buffer, self.logged_buffer) if buffer is not None]

    def _count_stored(self) -> int:
        return count_transitions(self.replay_buffer) + count_transitions(self.logged_buffer)

    def _count_experience(self) -> None:
        """Take in the weights and the transitions that may have been loaded or added."""
        # Data that is added again after `load` counts once
        n_new = max(count_transitions(self.logged_buffer) - self._n_logged, 0)
        self._n_logged += n_new
        self._n_transitions = max(self._n_transitions + n_new, int(self.policy.n_transitions), self._count_stored())
        self._has_terminated = self._has_terminated or any(map(count_terminations, self._buffers()))

    def _can_sample(self) -> bool:
        return any(map(can_sample, self._buffers()))

    def _pass_changes_to_buffers(self) -> None:
        """An n-step buffer has its own copies of ``n_steps`` and ``gamma``."""
        buffer = self.replay_buffer
        assert buffer is not None
        if self.n_steps != self._buffer_n_steps:
            set_n_steps(buffer, check_int("n_steps", self.n_steps), self.gamma)
        if self.gamma != self._buffer_gamma and isinstance(buffer, NStepReplayBuffer):
            buffer.gamma = self.gamma
        self._buffer_n_steps, self._buffer_gamma = self.n_steps, self.gamma
        if self.logged_buffer is not None:
            sample_like(self.logged_buffer, buffer)

    def _sample(self, batch_size: int) -> Batch:
        assert self.replay_buffer is not None
        own_limiter, logged_limiter = self._shock_limiters
        if self.logged_buffer is None:
            return self._sample_from(self.replay_buffer, batch_size, own_limiter)
        n_own = self._count_own_rows(batch_size)
        logged = _anchoring(self._sample_from(self.logged_buffer, batch_size - n_own, logged_limiter), True)
        if n_own == 0:
            return logged
        # Online, a policy that was held to its own recent actions would be held to its failures
        own = _anchoring(self._sample_from(self.replay_buffer, n_own, own_limiter), self._is_offline)
        return mix_batches(own, logged)

    def _count_own_rows(self, batch_size: int) -> int:
        """Square roots give a few demonstrations, or a few new steps, more than their share, but not half of each batch."""
        if not can_sample(self.replay_buffer):
            return 0
        own, logged = (math.sqrt(count_transitions(buffer)) for buffer in self._buffers())
        return min(round(batch_size * max(own / (own + logged), (1 - self._anchor()) / 2)), batch_size - 1)

    def _choose_rows(self, buffer: ReplayBuffer, n_rows: int) -> np.ndarray | None:
        """None leaves it to the buffer."""
        if not samples_uniformly(buffer):
            return None
        if buffer is self.logged_buffer:
            return self._favoured(buffer).cumulative_chances.searchsorted(np.random.random(n_rows))
        return recent_rows(buffer, n_rows, self.recency) if self.recency and not self._is_offline else None

    def _sample_from(self, buffer: ReplayBuffer, n_rows: int, limit_shocks: ShockLimiter) -> Batch:
        env, rows = self._vec_normalize_env, self._choose_rows(buffer, n_rows)
        if env is None or self.constraint is None:
            batch = sample_batch(buffer, n_rows, env, rows)
        else:
            batch = normalize_keeping_raw(sample_batch(buffer, n_rows, None, rows), env)
        if batch.discounts is None:  # So that one compiled update serves every `n_steps`
            batch = batch._replace(discounts=th.full_like(batch.rewards, self.gamma, dtype=th.float32))
        return limit_shocks(batch, buffer, env) if self.policy.normalize_values else batch


def _anchoring(batch: Batch, is_anchor: bool) -> Batch:
    return batch._replace(is_anchor=th.full_like(batch.rewards, is_anchor, dtype=th.bool))
