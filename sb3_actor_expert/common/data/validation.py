"""Turns columns of logged transitions into arrays that are known to be valid, or names the key and the row that are not."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.data.checks import LARGEST_NUMBER
from sb3_actor_expert.common.types import Observation

KEYS = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
_NUMBER, _FLAG = spaces.Box(-np.inf, np.inf, ()), spaces.Discrete(2)


class Dataset(NamedTuple):
    """Transitions in order, under the names that a replay buffer gives its arrays. Actions are scaled."""

    observations: Observation
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: Observation
    #: Where the next row does not continue the episode
    dones: np.ndarray
    #: Where that is not because the episode terminated
    timeouts: np.ndarray


def make_dataset(columns: Mapping[str, Any], observation_space: spaces.Space, actions: Actions) -> Dataset:
    for key in KEYS:
        if key not in columns:
            raise ValueError(f"The data lacks the key {key!r}. It needs {', '.join(KEYS)}, and has {list(columns)}.")
    rewards = check_column("rewards", columns["rewards"], _NUMBER)
    if len(rewards) == 0:
        raise ValueError("The data has no rows")

    def checked(key: str, space: spaces.Space, is_bounded: bool = False) -> Any:
        return check_column(key, columns[key], space, is_bounded, n_rows=len(rewards))

    obs, next_obs = checked("observations", observation_space), checked("next_observations", observation_space)
    scaled = actions.clip(actions.scale(checked("actions", actions.space, is_bounded=True)))
    terminated = checked("terminations", _FLAG) > 0
    dones = terminated | (checked("truncations", _FLAG) > 0)
    # A log with a gap in it, or one that was shuffled, seldom marks the breaks
    dones[-1] = True
    for part, next_part in zip(*(structure.flatten(observation_space, x, "") for x in (obs, next_obs)), strict=True):
        dones[:-1] |= _any_in_row(part[1:] != next_part[:-1])
    return Dataset(obs, scaled, rewards, next_obs, dones, dones & ~terminated)


def check_column(
    name: str, column: Any, space: spaces.Space, is_bounded: bool = False, n_rows: int | None = None, first_row: int = 0
) -> Any:
    """
    A batch in the structure and the dtypes of ``space``.

    :param is_bounded: Whether floats must lie within the bounds, as whole numbers always must
    :param n_rows: The number of rewards, if the column must match it
    :param first_row: What errors call the first row
    """
    parts = []
    values = structure.flatten(space, structure.from_rows(space, column, name), name)
    for (part_name, part_space), value in zip(structure.leaves(space, name), values, strict=True):
        array = _as_rows(part_name, value, part_space, first_row)
        if n_rows is not None and len(array) != n_rows:
            raise ValueError(f"{part_name} has {len(array)} rows, but rewards has {n_rows}")
        parts.append(_check_values(part_name, array, part_space, is_bounded, first_row))
    return structure.unflatten(space, iter(parts))


def _as_rows(name: str, value: Any, space: Any, first_row: int) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:  # Its rows differ in shape
        array = np.fromiter(value, dtype=object)
    if array.ndim > 0 and array.dtype.kind not in "biuf":
        array = np.array([_as_numbers(name, row, space, first_row + index) for index, row in enumerate(array)])
    if array.ndim == 4 and array.shape[1:] != space.shape and is_image_space(space):
        array = array.transpose(0, 3, 1, 2)  # SB3 puts the channels of an environment's images first
    # One number a row may or may not have an axis of its own, and a buffer flattens actions
    if array.ndim == 0 or array.shape[1:] not in (
        space.shape,
        (math.prod(space.shape),),
        *[()] * (math.prod(space.shape) == 1),
    ):
        raise ValueError(f"Row {first_row} of {name} has the shape {np.shape(value)[1:]}, but must have {space.shape}")
    return array.reshape(len(array), *space.shape)


def _as_numbers(name: str, row: Any, space: Any, index: int) -> np.ndarray:
    try:
        return np.asarray(row, dtype=float).reshape(space.shape)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Row {index} of {name} must be numbers of the shape {space.shape}, not {row!r}") from error


def _check_values(name: str, array: np.ndarray, space: Any, is_bounded: bool, first_row: int) -> np.ndarray:
    def refuse(is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            row = int(_any_in_row(is_wrong).argmax())
            raise ValueError(f"Row {first_row + row} of {name} {fault}: {array[row]}")

    low, high = structure.bounds(space)
    is_float = np.issubdtype(space.dtype, np.floating)
    if array.dtype.kind == "f":
        refuse(~np.isfinite(array), "holds NaN or infinity")
        largest = min(LARGEST_NUMBER, float(np.finfo(space.dtype if is_float else np.float64).max))
        if largest < float(np.finfo(array.dtype).max):
            refuse((array > largest) | (array < -largest), f"holds a number beyond {largest:g}")
        if not is_float:
            refuse(array != array.round(), "must hold whole numbers")
    if is_bounded or not isinstance(space, spaces.Box):
        tolerance = structure.rounding_tolerance(space)
        refuse((array < low - tolerance) | (array > high + tolerance), f"is outside {space}")
        array = array.clip(low, high)
    elif not is_float and not np.can_cast(array.dtype, space.dtype):
        refuse(array.astype(space.dtype) != array, f"does not fit in {space.dtype}")
    return array.astype(space.dtype, copy=False)


def _any_in_row(flags: np.ndarray) -> np.ndarray:
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))
