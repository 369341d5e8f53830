"""Stores each frame once, although it appears in an observation, in the next one, and in several stacks."""

import itertools
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv

#: Keeping track of a smaller plane would cost much of what sharing it saves
MIN_PLANE_BYTES = 256


def has_planes(space: spaces.Space) -> bool:
    """Whether observations are images, or stacks of them, with the channels first."""
    return isinstance(space, spaces.Box) and len(space.shape) >= 3 and space.low[0].nbytes >= MIN_PLANE_BYTES


def gymnasium_stack_depth(env: VecEnv) -> int | None:
    """That of Gymnasium's ``FrameStackObservation``, if the environments have one."""
    if getattr(env.unwrapped, "closed", False):  # Its processes can no longer be asked
        return None
    return env.get_attr("stack_size", 0)[0] if env.has_attr("obs_queue") and env.has_attr("stack_size") else None


class FrameArray:
    """
    Stands in for a buffer's array of images (rows, environments, channels, height, width), and takes memory as it fills.

    An image is a tuple of planes, one for each channel, and a plane that was just stored is shared instead of copied.
    So it need not know how frames are stacked, and Python frees a plane when the last row that holds it is overwritten.

    :param shape: The numbers of rows and of environments
    :param space: That of one image
    :param partner: An array with which to share planes
    """

    def __init__(self, shape: tuple[int, int], space: spaces.Box, partner: FrameArray | None = None):
        self.shape, self.dtype = (*shape, *space.shape), space.dtype
        self._images = np.empty(shape, dtype=object)
        self._images.fill((bytes(space.low[0].nbytes),) * space.shape[0])
        #: For each environment, the planes of the image that was stored last
        self._latest: list[dict[bytes, bytes]] = [{} for _ in range(shape[1])] if partner is None else partner._latest

    def __len__(self) -> int:
        return len(self._images)

    def __setitem__(self, row: int, images: np.ndarray) -> None:
        for index, image in enumerate(np.asarray(images, self.dtype).reshape(self.shape[1:])):
            known = self._latest[index]
            planes = tuple(known.setdefault(plane, plane) for plane in map(np.ndarray.tobytes, image))
            self._images[row, index], self._latest[index] = planes, {plane: plane for plane in planes}

    def __getitem__(self, key: Any) -> np.ndarray:
        key = key if isinstance(key, tuple) else (key,)
        images = self._images[(*key[:2], ...)]
        joined = bytearray().join(itertools.chain.from_iterable(images.flat))
        return np.frombuffer(joined, self.dtype).reshape(images.shape + self.shape[2:])[(slice(None),) * images.ndim + key[2:]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)
