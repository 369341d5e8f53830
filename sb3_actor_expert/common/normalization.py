"""
The statistics that make a model indifferent to the units of observations.

They are estimated from the replay batches, inside the update. So they describe exactly what the networks are trained on,
relabelled goals and ``VecNormalize`` included, and nothing but an update changes them.
"""

import math

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_actor_expert.common.types import Scalar

#: The statistics span the last third of a young model's batches, and about this many of an old one's
MAX_SPAN = 30_000


def _rate(count: th.Tensor, trust: Scalar) -> th.Tensor:
    return trust * (3 / (count + 3)).clamp(min=1 / MAX_SPAN)


class Standardizer(nn.Module):
    """
    Maps each entry of one Box observation to z = (x - center) / spread, and compresses z by asinh.

    The center is a median, and the spread is a third of the range of the middle three quarters of the readings.
    A wild reading moves neither. An entry that is almost always the same takes its spread from the full range.
    asinh is linear in the bulk and logarithmic beyond it, so heavy tails keep their order without drowning the other entries.
    """

    #: Where compression sets in, and the largest output, which about 3,000 spreads reach
    KNEE, LIMIT = 2.0, 16.0
    #: Format 1 did not compress, and clipped here
    LINEAR_LIMIT = 5.0
    #: This many rows of each batch are enough for them
    N_ROWS = 30
    #: Readings that differ by less than this share of their size differ only by rounding
    ROUNDING = 1e-12

    count: th.Tensor
    center: th.Tensor
    log_spread: th.Tensor
    inverse_spread: th.Tensor
    #: The share of batches in which the entry varies
    variety: th.Tensor
    #: Joins the next batch, which may have only one row
    last_reading: th.Tensor
    #: 1, except in a model from format 1, which starts at 0 and gets there as it trains
    compression: th.Tensor

    def __init__(self, shape: tuple[int, ...]):
        super().__init__()
        # Double precision, for observations that are huge or far from zero
        self.register_buffer("count", th.zeros((), dtype=th.float64))
        for name in ("center", "log_spread", "variety", "last_reading"):
            self.register_buffer(name, th.zeros(shape, dtype=th.float64))
        self.register_buffer("inverse_spread", th.ones(shape, dtype=th.float64))
        self.register_buffer("compression", th.ones(()))

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return self.compress(((obs.to(self.center.dtype) - self.center) * self.inverse_spread).float())

    def compress(self, scaled: th.Tensor) -> th.Tensor:
        linear = scaled.clamp(-self.LINEAR_LIMIT, self.LINEAR_LIMIT)
        compressed = (self.KNEE * _asinh(scaled / self.KNEE)).clamp(-self.LIMIT, self.LIMIT)
        return linear.lerp(compressed, self.compression)

    def update(self, obs: th.Tensor, trust: Scalar = 1.0) -> None:
        """:param trust: Slows the statistics down, from 1 to 0"""
        rows = obs[: self.N_ROWS].to(self.center.dtype).reshape(-1, *self.center.shape)
        readings = th.cat([th.where(self.count > 0, self.last_reading, rows[:1]), rows])
        last = len(readings) - 1
        low, lower_median, upper_median, high = _ranked(readings, [last // 8, last // 2, (last + 1) // 2, last - last // 8])
        median, middle_range, full_range = (lower_median + upper_median) / 2, high - low, readings.amax(0) - readings.amin(0)
        rounding = self.ROUNDING * median.abs()
        spread, varies = th.where(middle_range > rounding, middle_range, full_range) / 3, full_range > rounding
        rate = _rate(self.count, trust)

        self.center.lerp_(median, rate)
        self.variety.lerp_(varies.to(rate.dtype), rate)
        # The spread is averaged over the batches that show one, and as a logarithm, so that no batch can dominate
        self.log_spread.add_(
            th.where(varies & (self.variety > 0), rate / self.variety * (spread.log() - self.log_spread), 0.0)
        )
        # An entry that has never varied is shown to the networks as zero
        self.inverse_spread.copy_(th.where(self.variety > 0, (-self.log_spread).exp(), 0.0))
        self.compression.add_(rate.float() * (1 - self.compression))
        self.last_reading.copy_(rows[-1])
        self.count.add_(1)


def _asinh(x: th.Tensor) -> th.Tensor:
    """On a CPU, torch's own is not vectorized, and takes several times as long."""
    return x.sign() * (x.abs() + (x.square() + 1).sqrt()).log()


def _ranked(readings: th.Tensor, ranks: list[int]) -> list[th.Tensor]:
    """Rows of ``readings`` as if each column were sorted. For so few rows, comparing all pairs is faster than sorting."""
    n_below = (readings[:, None] < readings).float().sum(dim=0)
    return [readings.where(n_below <= rank, -math.inf).amax(dim=0) for rank in ranks]


class Background(nn.Module):
    """
    Takes the mean image off each image.

    Most of what a fixed camera sees never changes. Random shifts would turn all that into noise, and drown what does.
    """

    #: This many rows of each batch are enough for the mean
    N_ROWS = 4

    count: th.Tensor
    mean: th.Tensor

    def __init__(self, shape: tuple[int, ...]):
        super().__init__()
        self.register_buffer("count", th.zeros(()))
        self.register_buffer("mean", th.zeros(shape))

    def forward(self, images: th.Tensor) -> th.Tensor:
        return images.float() - self.mean

    def update(self, images: th.Tensor, trust: Scalar) -> None:
        self.mean.lerp_(images[: self.N_ROWS].float().mean(dim=0), _rate(self.count, trust))
        self.count.add_(1)


class FromZero(nn.Module):
    """Counts a discrete observation from zero, as SB3's one-hot encoding expects."""

    start: th.Tensor

    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete):
        super().__init__()
        self.register_buffer("start", th.tensor(np.asarray(space.start, np.int64)), persistent=False)

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return obs.long() - self.start


class ObservationNormalizer(nn.Module):
    """
    Standardizes the Box parts of an observation, and counts its discrete parts from zero.

    :param space: The observation space
    :param enabled: If False, Box parts pass through too
    :param normalize_images: As in SB3. If False, float images count as images too.
    :param center_images: Whether images lose their :class:`Background`, or pass through
    """

    def __init__(self, space: spaces.Space, enabled: bool, normalize_images: bool, center_images: bool = False):
        super().__init__()
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        boxes = {key: part for key, part in parts.items() if isinstance(part, spaces.Box)}
        images = {key: part for key, part in boxes.items() if is_image_space(part, normalized_image=not normalize_images)}
        shapes = {key: part.shape for key, part in boxes.items() if enabled and key not in images}
        shifted = {
            key: part
            for key, part in parts.items()
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete) and np.any(part.start)
        }
        # Not ModuleDicts, which refuse keys such as "joint.angle" and "values"
        self.all_keys, self.box_keys, self.shifted_keys = list(parts), list(shapes), list(shifted)
        self.standardizers = nn.ModuleList(Standardizer(shape) for shape in shapes.values())
        self.image_keys = list(images) if center_images else []
        self.backgrounds = nn.ModuleList(Background(images[key].shape) for key in self.image_keys)
        self.shifts = nn.ModuleList(FromZero(part) for part in shifted.values())

    def forward(self, obs: PyTorchObs) -> PyTorchObs:
        # In the order of the space, whatever that of the buffer or of the caller
        parts = {key: obs[key] for key in self.all_keys} if isinstance(obs, dict) else {"": obs}
        modules = *self.standardizers, *self.backgrounds, *self.shifts
        for key, module in zip(self.box_keys + self.image_keys + self.shifted_keys, modules, strict=True):
            parts[key] = module(parts[key])
        return parts if isinstance(obs, dict) else parts[""]

    def update(self, obs: PyTorchObs, trust: Scalar) -> None:
        for key, module in zip(self.box_keys + self.image_keys, (*self.standardizers, *self.backgrounds), strict=True):
            module.update(obs[key] if isinstance(obs, dict) else obs, trust)  # type: ignore[operator]
