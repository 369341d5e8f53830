"""Values of Dict and Tuple spaces. A batch has the structure of its space, with an array in place of each part."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

#: A number that was written with four digits is off by at most this share
ROUNDING = 5e-4


def leaves(space: spaces.Space, name: str, pattern: str = "{}[{!r}]") -> list[tuple[str, Any]]:
    """The parts that are neither Dict nor Tuple, in order, each with a name such as ``actions['valve'][0]``."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [(name, space)]
    return [leaf for key in _keys(space) for leaf in leaves(space[key], pattern.format(name, key), pattern)]


def flatten(space: spaces.Space, value: Any, name: str) -> list[Any]:
    """The parts of a value, in the order of :func:`leaves`."""
    if isinstance(space, spaces.Dict):
        if not isinstance(value, Mapping):
            raise ValueError(f"{name} must be a dict with the keys {list(space.keys())}, not a {type(value).__name__}")
        for key in space.keys() - value.keys():
            raise ValueError(f"{name} lacks the key {key!r}")
    elif not isinstance(space, spaces.Tuple):
        return [value]
    elif not isinstance(value, tuple | list) or len(value) != len(space):
        raise ValueError(f"{name} must be a tuple of {len(space)} parts")
    return [part for key in _keys(space) for part in flatten(space[key], value[key], f"{name}[{key!r}]")]


def unflatten(space: spaces.Space, parts: Iterator[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: unflatten(part, parts) for key, part in space.items()}
    return tuple(unflatten(part, parts) for part in space) if isinstance(space, spaces.Tuple) else next(parts)


def map_parts(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """Apply a function to each array of a batch, and to the matching arrays of ``others``."""
    if isinstance(value, dict):
        return {key: map_parts(function, part, *(other[key] for other in others)) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map_parts(function, *parts) for parts in zip(value, *others, strict=True))
    return function(value, *others)


def are_equal(space: spaces.Space, first: Any, second: Any) -> bool:
    return all(map(np.array_equal, flatten(space, first, "A batch"), flatten(space, second, "A batch"), strict=True))


def to_rows(space: spaces.Space, batch: Any) -> np.ndarray:
    """A batch as a ``VecEnv`` takes it: an array with one item for each environment."""
    if isinstance(batch, np.ndarray):
        return batch
    rows = (unflatten(space, iter(parts)) for parts in zip(*flatten(space, batch, "A batch"), strict=True))
    return np.fromiter(rows, dtype=object)


def from_rows(space: spaces.Space, value: Any, name: str) -> Any:
    """The batch that :func:`to_rows` made, or that a list of dicts stands for. Any other value passes through."""
    is_array = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    is_list = isinstance(value, list) and isinstance(space, spaces.Dict)
    if not isinstance(space, spaces.Dict | spaces.Tuple) or not (is_array or is_list) or len(value) == 0:
        return value
    rows = [flatten(space, row, f"Row {index} of {name}") for index, row in enumerate(value)]
    return unflatten(space, map(list, zip(*rows, strict=True)))


def bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each entry of a Box or a discrete space."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64), np.ones(space.shape, np.int64)
    start = np.asarray(space.start, np.int64)
    return start, np.asarray(start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1, np.int64)


def rounding_tolerance(space: Any) -> np.ndarray:
    """How far past a bound a value may lie, and still count as on it."""
    low, high = (bound.astype(np.float64) for bound in bounds(space))
    size = np.maximum(np.abs(low), np.abs(high))
    # Bounds that are close together and far from zero must still be bounds
    tolerance = np.minimum(ROUNDING * size, (high - low) / 100 + np.finfo(np.float32).eps * size)
    return np.asarray(tolerance * isinstance(space, spaces.Box), np.float32)


def _keys(space: spaces.Dict | spaces.Tuple) -> list[Any]:
    return list(space.keys() if isinstance(space, spaces.Dict) else range(len(space)))
