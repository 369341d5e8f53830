"""Going past SB3's ``VecNormalize``, to the environment's own units and back."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert.common.types import Observation

#: Statistics are taken over this many rows at a time, to bound the memory
_CHUNK = 10_000
#: A clipped reading is taken to be at most this many times as far out as the clip
_FARTHEST = 1000


@contextlib.contextmanager
def raw_outputs(env: VecNormalize | None) -> Iterator[None]:
    """Inside this, ``env`` passes on what it gets."""
    if env is None:
        yield
        return
    switches = env.training, env.norm_obs, env.norm_reward
    env.training = env.norm_obs = env.norm_reward = False
    try:
        yield
    finally:
        env.training, env.norm_obs, env.norm_reward = switches


def observe(env: VecNormalize, observations: Observation, rewards: np.ndarray, dones: np.ndarray) -> None:
    """Update the statistics of ``env`` as if it had given these transitions."""
    for key, statistics in _statistics(env).items():
        rows = observations[key] if isinstance(observations, dict) else observations
        for start in range(0, len(rows), _CHUNK):
            statistics.update(rows[start : start + _CHUNK].astype(np.float64))
    steps = zip(rewards.tolist(), (env.gamma * ~np.roll(dones, 1)).tolist(), strict=True)
    returns = itertools.accumulate(steps, lambda total, step: step[0] + step[1] * total, initial=0.0)
    env.ret_rms.update(np.fromiter(returns, dtype=float)[1:])


def _statistics(env: VecNormalize) -> dict[str, Any]:
    """By the key of the observation, or by an empty string if it is no Dict."""
    return {} if not env.norm_obs else env.obs_rms if isinstance(env.obs_rms, dict) else {"": env.obs_rms}


class ObservationScaling(NamedTuple):
    """What a ``VecNormalize`` does to observations at one moment."""

    means_and_stds: dict[str, tuple[np.ndarray, np.ndarray]]
    clip: float

    @classmethod
    def of(cls, env: VecNormalize) -> ObservationScaling:
        return cls({key: (x.mean, np.sqrt(x.var + env.epsilon)) for key, x in _statistics(env).items()}, env.clip_obs)

    def undo(self, observations: Observation, farthest: bool = False) -> Observation:
        """:param farthest: Whether a clipped entry is put far beyond the clip, or at it"""
        parts = dict(observations) if isinstance(observations, dict) else {"": observations}
        for key, (mean, std) in self.means_and_stds.items():
            seen = parts[key]
            raw = mean + std * np.where(farthest & (np.abs(seen) >= np.float32(self.clip)), _FARTHEST * seen, seen)
            # Masks and counts must come back exactly
            parts[key] = np.where(((raw.round() - mean) / std).astype(np.float32) == seen, raw.round(), raw)
        return parts if isinstance(observations, dict) else parts[""]
