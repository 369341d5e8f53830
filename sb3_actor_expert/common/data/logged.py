"""Holds logged transitions in one of SB3's buffers, apart from the replay buffer, which would overwrite them."""

from typing import Any

import numpy as np
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.data.validation import Dataset

_HER_SETTINGS = ("n_sampled_goal", "goal_selection_strategy")


def extend_logged(logged: ReplayBuffer | None, dataset: Dataset, like: ReplayBuffer) -> ReplayBuffer:
    """A full buffer of one environment that holds ``logged`` and then ``dataset``, and that samples as ``like`` does."""
    buffer = make_logged_buffer(like)
    for name, rows in dataset._asdict().items():
        empty = structure.map_parts(lambda array: array[:0], getattr(buffer, name))
        setattr(buffer, name, structure.map_parts(_append, empty if logged is None else getattr(logged, name), rows))
    buffer.buffer_size, buffer.full = len(buffer.rewards), True
    if isinstance(buffer, HerReplayBuffer):
        ends = buffer.dones.ravel().nonzero()[0] + 1
        lengths = np.diff(ends, prepend=0)
        buffer.ep_start, buffer.ep_length = (x.repeat(lengths)[:, None] for x in (ends - lengths, lengths))
    return buffer


def sample_like(logged: ReplayBuffer, like: ReplayBuffer) -> None:
    """Pass on the settings that can change after the data was added."""
    if isinstance(logged, HerReplayBuffer) and isinstance(like, HerReplayBuffer):
        vars(logged).update({name: getattr(like, name) for name in ("env", "her_ratio", *_HER_SETTINGS)})
    elif not isinstance(logged, DictReplayBuffer):
        logged.__class__ = NStepReplayBuffer if isinstance(like, NStepReplayBuffer) else ReplayBuffer
        vars(logged).update({name: getattr(like, name, 1) for name in ("n_steps", "gamma")})


def make_logged_buffer(like: ReplayBuffer) -> ReplayBuffer:
    arguments: Any = 1, like.observation_space, like.action_space
    if isinstance(like, HerReplayBuffer):
        if like.copy_info_dict:
            raise ValueError("With `copy_info_dict`, HER needs each step's info dict, which logged data does not have")
        return HerReplayBuffer(*arguments, like.env, device="cpu")  # type: ignore[call-arg, misc, arg-type]
    return (DictReplayBuffer if isinstance(like, DictReplayBuffer) else ReplayBuffer)(*arguments, device="cpu")  # type: ignore[misc]


def _append(stored: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The result is a view of a longer array, so that many small additions do not each copy all the rest."""
    whole, length = stored.base, len(stored) + len(rows)
    if not (isinstance(whole, np.ndarray) and whole.shape[1:] == stored.shape[1:] and len(whole) >= length and len(stored)):
        whole = np.zeros((length + len(stored), *stored.shape[1:]), stored.dtype)  # Unused rows take no memory
        whole[: len(stored)] = stored
    whole[len(stored) : length] = rows.reshape(len(rows), *stored.shape[1:])
    return whole[:length]
