"""Builds the replay buffer, and sees that it fits in memory."""

import math
from pathlib import Path
from typing import Any

import psutil
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack, unwrap_vec_wrapper

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.data.frames import FrameArray, gymnasium_stack_depth, has_planes

DEFAULT_SIZE = 1_000_000
#: A full buffer takes at most the first share of the machine's memory by default, and is refused beyond the second
DEFAULT_SHARE, MAX_SHARE = 0.5, 0.9
#: Python's own memory for each plane of an image
_BYTES_A_PLANE = 64
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def total_memory() -> int:
    """The machine's, or its container's if that is less."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    total = psutil.virtual_memory().total
    return total if limit == "max" else min(total, int(limit))


def transition_bytes(observation_space: spaces.Space, action_space: spaces.Box, env: VecEnv | None) -> int:
    """What one more step adds to a buffer of :func:`make_frame_buffer`, at most."""
    total = action_space.low.nbytes + 12  # With the reward, and two flags
    for _, part in structure.leaves(observation_space, ""):
        size = math.prod(get_obs_shape(part)) * part.dtype.itemsize  # type: ignore[arg-type]
        total += size // _stack_depth(env) + _BYTES_A_PLANE * part.shape[0] if has_planes(part) else 2 * size
    return total


def _stack_depth(env: VecEnv | None) -> int:
    if env is None:
        return 1
    if isinstance(stacker := unwrap_vec_wrapper(env, VecFrameStack), VecFrameStack):
        return stacker.stacked_obs.n_stack
    return gymnasium_stack_depth(env) or 1


def default_size(n_bytes: int) -> int:
    return min(DEFAULT_SIZE, _size_that_fits(n_bytes, DEFAULT_SHARE))


def check_size(size: int, n_bytes: int) -> None:
    if size * n_bytes > MAX_SHARE * total_memory():
        raise ValueError(
            f"`buffer_size={size}` would take {size * n_bytes / 1e9:.3g} GB once full, and this machine has "
            f"{total_memory() / 1e9:.3g} GB. `buffer_size={_size_that_fits(n_bytes, MAX_SHARE)}` would fit."
        )


def _size_that_fits(n_bytes: int, share: float) -> int:
    """To two digits, so that machines of one kind agree."""
    size = max(int(share * total_memory() / n_bytes), 1)
    return size - size % 10 ** max(len(str(size)) - 2, 0)


def make_frame_buffer(
    buffer_class: type[ReplayBuffer], size: int, observation_space: spaces.Space, action_space: spaces.Box, **kwargs: Any
) -> ReplayBuffer:
    """One of SB3's buffers, with a :class:`FrameArray` in place of each array of images."""
    is_dict = isinstance(observation_space, spaces.Dict)
    parts: Any = observation_space.spaces if is_dict else observation_space  # type: ignore[attr-defined]
    # The constructor allocates for the space that it is given
    stand_ins = structure.map_parts(lambda part: spaces.Box(0, 0, (0,)) if has_planes(part) else part, parts)
    space = spaces.Dict(list(stand_ins.items())) if is_dict else stand_ins
    buffer = buffer_class(size, space, action_space, **kwargs)
    buffer.observation_space, buffer.obs_shape = observation_space, get_obs_shape(observation_space)  # type: ignore[assignment]

    def replace(part: Any, array: Any, partner: Any = None) -> Any:
        return FrameArray((buffer.buffer_size, buffer.n_envs), part, partner) if has_planes(part) else array

    buffer.observations = structure.map_parts(replace, parts, buffer.observations)
    if not buffer.optimize_memory_usage:
        buffer.next_observations = structure.map_parts(replace, parts, buffer.next_observations, buffer.observations)
    return buffer
