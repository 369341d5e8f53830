"""Actions with several parts, or with discrete ones."""

import math
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.space import Actions, as_array, constant_like, torch_dtype

_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def make_actions(space: spaces.Space) -> Actions:
    """Refuses the spaces that cannot be scaled. Like SB3, it raises ``AssertionError``."""
    fix = "wrap the environment in gymnasium.wrappers.TransformAction, with a bounded float Box as its `action_space`"
    parts = structure.leaves(space, "the action space")
    for name, part in parts or [("the action space", space)]:
        if isinstance(part, _DISCRETE):
            continue
        if not isinstance(part, spaces.Box) or not np.issubdtype(part.dtype, np.floating):
            raise AssertionError(
                "The algorithm only supports a Box of floats, Discrete, MultiDiscrete and MultiBinary, alone or in a Dict "
                f"or a Tuple, but {name} is {part}: {fix}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(part.high - part.low).all():
                raise AssertionError(
                    f"Continuous action space must have a finite lower and upper bound and range, but {name} is {part}: {fix}"
                )
    return Actions(space) if isinstance(space, spaces.Box) else HybridActions(space)


class _Choices:
    """Scales a discrete part: each entry becomes the index of its choice."""

    def __init__(self, name: str, space: Any):
        self.name = name
        self.start, self.last = structure.bounds(space)
        self.n_choices = (self.last - self.start + 1).ravel().tolist()
        self.dtype = space.dtype

    def scale(self, actions: Any) -> Any:
        if not isinstance(actions, th.Tensor) and (actions != np.round(actions).clip(self.start, self.last)).any():
            raise ValueError(f"{self.name} holds a number that is not one of its choices: {actions}")
        return actions - constant_like(actions, self.start)

    def unscale(self, scaled: Any) -> Any:
        if isinstance(scaled, th.Tensor):
            return (scaled.long() + constant_like(scaled, self.start)).to(torch_dtype(self.dtype))
        return (scaled.astype(np.int64) + self.start).astype(self.dtype)


class HybridActions(Actions):
    """
    A scaled action is one vector: the entries of every Box, in [-1, 1], and then the index of each discrete choice.

    A network sees each choice one-hot, so Q has no slope along an index, and ascent leaves it alone.
    """

    def __init__(self, space: spaces.Space):
        self.space = space
        leaves = structure.leaves(space, "`actions`")
        self._names = [name for name, _ in leaves]
        self._spaces: list[Any] = [part for _, part in leaves]
        self._parts = [Actions(part) if isinstance(part, spaces.Box) else _Choices(name, part) for name, part in leaves]
        #: The parts in the order of the vector
        self._order = sorted(range(len(self._parts)), key=lambda index: isinstance(self._parts[index], _Choices))
        self.n_choices = tuple(n for part in self._parts for n in part.n_choices)
        self.dim = sum(math.prod(part.shape) for part in self._spaces)
        self.n_continuous = self.dim - len(self.n_choices)
        self.encoded_dim = self.n_continuous + sum(self.n_choices)

        self._is_continuous = np.arange(self.dim) < self.n_continuous
        self._low = np.where(self._is_continuous, -1, 0).astype(np.float32)
        self._high = np.array([1] * self.n_continuous + [n - 1 for n in self.n_choices], np.float32)
        self.stored_space = spaces.Box(self._low, self._high)
        # For each one-hot input: its entry of the vector, and the index that turns it on
        self._entries = np.repeat(np.arange(self.n_continuous, self.dim), self.n_choices)
        self._indices = np.array([index for n in self.n_choices for index in range(n)], np.float32)

    def scale(self, actions: Any) -> Any:
        values = structure.flatten(self.space, structure.from_rows(self.space, actions, "`actions`"), "`actions`")
        library: Any = th if isinstance(values[0], th.Tensor) else np
        columns = []
        for index in self._order:
            name, shape = self._names[index], self._spaces[index].shape
            value = as_array(values[index], shape, name)
            scaled = library.asarray(self._parts[index].scale(value), dtype=library.float32)
            columns.append(scaled.reshape(*value.shape[: value.ndim - len(shape)], math.prod(shape)))
        leading = library.broadcast_shapes(*(column.shape[:-1] for column in columns))
        return library.concatenate([library.broadcast_to(column, (*leading, column.shape[-1])) for column in columns], -1)

    def unscale[Array: (np.ndarray, th.Tensor)](self, scaled: Array) -> Any:
        values: dict[int, Any] = {}
        start = 0
        for index in self._order:
            shape: tuple[int, ...] = self._spaces[index].shape
            columns = scaled[..., start : start + math.prod(shape)]
            start += math.prod(shape)
            values[index] = self._parts[index].unscale(columns.reshape((*scaled.shape[:-1], *shape)))
        return structure.unflatten(self.space, (values[index] for index in sorted(values)))

    def encode(self, scaled: th.Tensor) -> th.Tensor:
        is_chosen = scaled[..., constant_like(scaled, self._entries)] == constant_like(scaled, self._indices)
        return th.cat([scaled[..., : self.n_continuous], is_chosen.float()], dim=-1)

    def clip[Array: (np.ndarray, th.Tensor)](self, scaled: Array) -> Array:
        return scaled.clip(constant_like(scaled, self._low), constant_like(scaled, self._high))

    def noise(self, scaled: th.Tensor, std: float | th.Tensor) -> th.Tensor:
        return super().noise(scaled, std * constant_like(scaled, self._is_continuous))

    def add_noise(self, scaled: np.ndarray, noise: np.ndarray) -> np.ndarray:
        if np.shape(noise)[-1:] != (self.n_continuous,):
            raise ValueError(f"`action_noise` must give one number for each of the {self.n_continuous} continuous entries")
        noisy = scaled.copy()
        noisy[:, : self.n_continuous] += noise
        return self.clip(noisy)

    def redraw_choices(self, scaled: th.Tensor, n_expected: float | th.Tensor) -> th.Tensor:
        if not self.n_choices:
            return scaled
        draws = th.rand_like(scaled)
        is_redrawn = (draws < n_expected / len(self.n_choices)) & (draws < 0.5) & ~constant_like(scaled, self._is_continuous)
        return self.from_shares(th.rand_like(scaled)).where(is_redrawn, scaled)

    def from_shares[Array: (np.ndarray, th.Tensor)](self, shares: Array) -> Array:
        library: Any = th if isinstance(shares, th.Tensor) else np
        choices = library.floor(shares * (constant_like(shares, self._high) + 1))
        return self.clip(library.where(constant_like(shares, self._is_continuous), super().from_shares(shares), choices))
