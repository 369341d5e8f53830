"""
Draws logged rows so that the better of several controllers is the one that is learned.

One step hardly shows which is better, but a whole episode does. An episode may also be poor only because it was hard,
and such states must still be learned. So episodes compete only within a region of states, and each region keeps its share.
"""

from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer

#: Within a region, a row of the best episodes is drawn this many times as often as one of the worst.
#: Episodes that fail are short, so near the start they far outnumber the others.
BEST_OVER_WORST = 1000.0
#: The rows beyond these quantiles of the returns count as the worst and as the best
WORST, BEST = 0.05, 0.85
#: Returns that differ by less than this share of their size are favoured less
CLEAR_GAP = 0.5
MAX_REGIONS, MIN_ROWS_A_REGION = 256, 100
#: Distances are taken over this many rows at a time, and at most this many entries of each part of an observation
_CHUNK, _MAX_ENTRIES = 10_000, 512


class Favoured(NamedTuple):
    #: The chance of drawing each row, summed over the rows up to it
    cumulative_chances: np.ndarray
    #: Of the episode that a drawn row is in
    mean_return: float
    mean_length: float


def favour(logged: ReplayBuffer) -> Favoured:
    ends = logged.dones.ravel().astype(int)
    episodes = ends.cumsum() - ends
    returns = np.bincount(episodes, logged.rewards.ravel())[episodes]
    low, high = np.quantile(returns, [WORST, BEST])
    weights = BEST_OVER_WORST ** ((returns.clip(low, high) - low) / (max(high - low, CLEAR_GAP * abs(high)) or 1))
    regions = _regions(logged)
    weights *= np.bincount(regions)[regions] / np.bincount(regions, weights)[regions]
    totals, lengths = weights.cumsum(), np.bincount(episodes)[episodes]
    return Favoured(totals / totals[-1], np.average(returns, weights=weights), np.average(lengths, weights=weights))


def _regions(logged: ReplayBuffer) -> np.ndarray:
    """For each row, which of some evenly spaced rows has the nearest observation."""
    stored, n_rows = logged.observations, logged.buffer_size
    parts = [part.reshape(n_rows, -1) for part in (stored.values() if isinstance(stored, dict) else [stored])]

    def states(rows: slice | np.ndarray) -> np.ndarray:
        return np.hstack([part[:, :: 1 + part.shape[1] // _MAX_ENTRIES][rows] for part in parts], dtype=np.float64)

    centers = states(np.linspace(0, n_rows - 1, min(n_rows // MIN_ROWS_A_REGION + 1, MAX_REGIONS)).astype(int))
    mean, std = centers.mean(axis=0), centers.std(axis=0)

    def scaled(x: np.ndarray) -> th.Tensor:
        return th.from_numpy((x - mean) / np.where(std > 0, std, np.inf)).float()

    scaled_centers = scaled(centers)
    chunks = (scaled(states(slice(start, start + _CHUNK))) for start in range(0, n_rows, _CHUNK))
    return th.cat([th.cdist(chunk, scaled_centers).min(dim=1).indices for chunk in chunks]).numpy()
