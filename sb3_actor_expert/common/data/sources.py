"""Reads logged transitions from where users keep them, into a mapping of columns in the environment's units."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.data.validation import check_column
from sb3_actor_expert.common.saving.files import refusing_damage


def read_columns(data: Any, observation_space: spaces.Space, actions: Actions) -> Mapping[str, Any]:
    if isinstance(data, str | os.PathLike):
        # NumPy adds the suffix when it saves
        files = [path for path in (Path(data), Path(f"{os.fspath(data)}.npz")) if path.is_file()]
        if files or not isinstance(data, str) or Path(data).suffix:
            return _from_file(files[0] if files else Path(data), observation_space, actions.space)
        return _from_minari(_load_minari(data))
    if isinstance(data, np.lib.npyio.NpzFile):
        return _from_archive(data, observation_space, actions.space)
    if isinstance(data, Mapping):
        return data
    if isinstance(data, ReplayBuffer):
        # A buffer that one of our models saved carries the data that was added to that model
        buffers = filter(None, [getattr(data, "logged_buffer", None), data])
        return structure.map_parts(lambda *parts: np.concatenate(parts), *(_from_buffer(one, actions) for one in buffers))
    if "minari" in sys.modules and isinstance(data, sys.modules["minari"].MinariDataset):
        return _from_minari(data)
    raise ValueError(
        f"`data` must be a dict, a .npz file, a replay buffer, or a Minari dataset or its id, not a {type(data).__name__}"
    )


def _from_file(path: Path, observation_space: spaces.Space, action_space: spaces.Space) -> dict[str, Any]:
    with path.open("rb") as file, refusing_damage(path, ".npz archive"), np.lib.npyio.NpzFile(file) as archive:
        return _from_archive(archive, observation_space, action_space)


def _from_archive(archive: Any, observation_space: spaces.Space, action_space: spaces.Space) -> dict[str, Any]:
    """An archive is flat, so the parts of a Dict or a Tuple have names such as ``observations/angle``."""

    def read(name: str, space: spaces.Space | None) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: read(f"{name}/{key}", part) for key, part in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(read(f"{name}/{index}", part) for index, part in enumerate(space))
        if name not in archive:
            raise ValueError(f"The data lacks the key {name!r}. It has {archive.files}.")
        try:
            return archive[name]
        except ValueError as error:
            raise ValueError(f"{name!r} must be an array of numbers, with rows of equal length: {error}") from error

    columns = {"observations": observation_space, "actions": action_space, "next_observations": observation_space}
    return {
        name: read(name, space)
        for name, space in (columns | dict.fromkeys(("rewards", "terminations", "truncations"))).items()
    }


def _from_buffer(buffer: ReplayBuffer, actions: Actions) -> dict[str, Any]:
    # With `optimize_memory_usage`, the newest next observation has overwritten the oldest observation
    first = buffer.pos + buffer.optimize_memory_usage if buffer.full else 0
    rows = np.arange(first, buffer.pos + buffer.full * buffer.buffer_size) % buffer.buffer_size

    def by_environment(stored: Any, shift: int = 0) -> Any:
        indices = np.tile((rows + shift) % buffer.buffer_size, buffer.n_envs), np.arange(buffer.n_envs).repeat(len(rows))
        return structure.map_parts(lambda array: array[indices], stored)

    stored_actions = by_environment(buffer.actions)
    if isinstance(buffer.action_space, spaces.Box):
        # SB3 stores continuous actions scaled, by bounds that may not be the model's
        scaling = Actions(buffer.action_space) if isinstance(actions.space, spaces.Box) else actions
        scaled_space = spaces.Box(-1, 1, scaling.shape) if isinstance(actions.space, spaces.Box) else actions.stored_space
        name = "actions (which a replay buffer holds scaled to [-1, 1])"
        stored_actions = scaling.unscale(check_column(name, stored_actions, scaled_space, is_bounded=True))
    dones, timeouts = by_environment(buffer.dones) > 0, by_environment(buffer.timeouts) > 0
    is_newest = np.tile(np.arange(len(rows)) == len(rows) - 1, buffer.n_envs)
    return {
        "observations": by_environment(buffer.observations),
        "actions": stored_actions,
        "rewards": by_environment(buffer.rewards),
        "next_observations": (
            by_environment(buffer.observations, 1)
            if buffer.optimize_memory_usage
            else by_environment(buffer.next_observations)
        ),
        "terminations": dones & ~timeouts,
        "truncations": timeouts | is_newest,
    }


def _load_minari(dataset_id: str) -> Any:
    try:
        import minari
    except ImportError as error:
        raise ImportError(
            f"There is no file {dataset_id}. If it is the id of a Minari dataset, install sb3_actor_expert[minari]."
        ) from error
    return minari.load_dataset(dataset_id)


def _from_minari(dataset: Any) -> dict[str, Any]:
    episodes = [
        {
            "observations": structure.map_parts(lambda part: part[:-1], episode.observations),
            "next_observations": structure.map_parts(lambda part: part[1:], episode.observations),
            "actions": episode.actions,
            "rewards": episode.rewards,
            "terminations": episode.terminations,
            "truncations": np.append(episode.truncations[:-1], True),
        }
        for episode in dataset.iterate_episodes()
    ]
    if not episodes:
        raise ValueError("The Minari dataset has no episodes")
    return structure.map_parts(lambda *parts: np.concatenate(parts), *episodes)
