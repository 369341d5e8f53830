"""What the algorithms read from SB3's replay buffers, and change in them, besides adding and sampling."""

import warnings
from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

#: However much recent transitions are preferred, this share of each batch is drawn from all of them alike
UNIFORM_SHARE = 0.25


def count_transitions(buffer: ReplayBuffer | None) -> int:
    return 0 if buffer is None else buffer.size() * buffer.n_envs


def can_sample(buffer: ReplayBuffer | None) -> bool:
    """HER samples only from episodes that have ended."""
    if isinstance(buffer, HerReplayBuffer):
        return bool(buffer.ep_length[: buffer.size()].any())
    return count_transitions(buffer) > 0


def samples_uniformly(buffer: ReplayBuffer) -> bool:
    return getattr(buffer.sample, "__func__", None) in (ReplayBuffer.sample, DictReplayBuffer.sample)


def recent_rows(buffer: ReplayBuffer, n_rows: int, recency: float) -> np.ndarray:
    """Random rows, with a chance that grows as the power ``recency`` of a row's place from the oldest to the newest."""
    places, kinds = np.random.random((2, n_rows))
    ages = 1 - np.where(kinds < UNIFORM_SHARE, places, places ** (1 / (1 + recency)))
    # With `optimize_memory_usage`, the newest next observation has overwritten the oldest observation
    n_valid = max(buffer.size() - (buffer.full and buffer.optimize_memory_usage), 1)
    return (buffer.pos - 1 - np.minimum(ages * n_valid, n_valid - 1).astype(int)) % buffer.buffer_size


def count_terminations(buffer: ReplayBuffer) -> int:
    """Time limits do not count."""
    return int(np.count_nonzero(buffer.dones[: buffer.size()] > buffer.timeouts[: buffer.size()]))


def find_terminations(dones: np.ndarray, infos: list[dict[str, Any]]) -> np.ndarray:
    """Which episodes a ``VecEnv``'s step has ended, other than by a time limit."""
    return np.logical_and(dones, [not info.get("TimeLimit.truncated", False) for info in infos])


def end_episodes(buffer: ReplayBuffer) -> None:
    """Mark the episodes in progress as cut short, so that n-step returns and HER do not join them to the next ones."""
    if buffer.size() == 0:
        return
    if isinstance(buffer, HerReplayBuffer):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # It warns in case the episode goes on
            buffer.truncate_last_trajectory()
    elif buffer.handle_timeout_termination or buffer.optimize_memory_usage or isinstance(buffer, NStepReplayBuffer):
        last = buffer.pos - 1
        # A buffer that does not handle time limits takes them for terminations, and so this too
        if buffer.handle_timeout_termination:
            buffer.timeouts[last] = np.maximum(buffer.timeouts[last], 1 - buffer.dones[last])
        buffer.dones[last] = 1


def set_n_steps(buffer: ReplayBuffer, n_steps: int, gamma: float) -> None:
    """Make one of SB3's two plain buffers sample these returns. They store the same arrays, and differ only in sampling."""
    if type(buffer) in (ReplayBuffer, NStepReplayBuffer) and not buffer.optimize_memory_usage:
        buffer.__class__ = NStepReplayBuffer if n_steps > 1 else ReplayBuffer
        vars(buffer).update(n_steps=n_steps, gamma=gamma)
    elif n_steps > 1:
        raise ValueError(f"`n_steps` must be 1 with this {type(buffer).__name__}, which cannot sample n-step returns")
