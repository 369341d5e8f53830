"""
The statistics that make a model indifferent to the units of observations.

They are estimated from the replay batches, inside the update. So they describe exactly what the networks are trained on,
relabelled goals and ``VecNormalize`` included, and nothing but an update changes them.
"""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn


class Standardizer(nn.Module):
    """
    Gives each entry of one Box observation zero mean and unit spread.

    The spread is the standard deviation, or for heavy tails the larger sqrt(m4 / 3 m2), which equals it for a Gaussian.
    An entry that is almost always zero then peaks near 1, where dividing by its deviation would drown the others.
    """

    CLIP = 5.0
    #: The spread is at most this many deviations, or one outlier would flatten an entry for good
    MAX_WIDENING = 8.0
    MIN_RATE = 1e-3

    count: th.Tensor
    mean: th.Tensor
    variance: th.Tensor
    fourth_moment: th.Tensor
    inverse_spread: th.Tensor

    def __init__(self, shape: tuple[int, ...]):
        super().__init__()
        # Double precision, for observations that are huge or far from zero
        self.register_buffer("count", th.zeros((), dtype=th.float64))
        self.register_buffer("mean", th.zeros(shape, dtype=th.float64))
        self.register_buffer("variance", th.ones(shape, dtype=th.float64))
        self.register_buffer("fourth_moment", th.ones(shape, dtype=th.float64))
        self.register_buffer("inverse_spread", th.ones(shape, dtype=th.float64))

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return ((obs - self.mean) * self.inverse_spread).clamp(-self.CLIP, self.CLIP).float()

    def update(self, obs: th.Tensor) -> None:
        obs = obs.double().reshape(-1, *self.mean.shape)
        rate = self.count.add_(1).reciprocal().clamp(min=self.MIN_RATE)
        self.mean.lerp_(obs.mean(0), rate)
        squares = (obs - self.mean).square()
        self.variance.lerp_(squares.mean(0), rate)
        self.fourth_moment.lerp_(squares.square().mean(0), rate)
        tail_variance = self.fourth_moment / (3 * self.variance + 1e-300)
        spread = tail_variance.clamp(self.variance, self.MAX_WIDENING**2 * self.variance).sqrt()
        # An entry that varies only by rounding is constant, and is shown to the networks as zero
        self.inverse_spread.copy_(th.where(spread > 1e-12 * self.mean.abs(), 1 / spread, 0.0))


class ObservationNormalizer(nn.Module):
    """
    Standardizes the Box parts of an observation. Images and discrete parts pass through.

    :param space: The observation space
    :param enabled: If False, everything passes through
    :param normalize_images: As in SB3. If False, float images count as images too.
    """

    def __init__(self, space: spaces.Space, enabled: bool, normalize_images: bool):
        super().__init__()
        parts = space.spaces if isinstance(space, spaces.Dict) else {"": space}
        shapes = {
            key: part.shape
            for key, part in parts.items()
            if enabled and isinstance(part, spaces.Box) and not is_image_space(part, normalized_image=not normalize_images)
        }
        # Not a ModuleDict, which refuses keys such as "joint.angle" and "values"
        self.part_keys = list(shapes)
        self.standardizers = nn.ModuleList(Standardizer(shape) for shape in shapes.values())

    def forward(self, obs: PyTorchObs) -> PyTorchObs:
        parts = dict(obs) if isinstance(obs, dict) else {"": obs}
        for key, standardizer in zip(self.part_keys, self.standardizers, strict=True):
            parts[key] = standardizer(parts[key])
        return parts if isinstance(obs, dict) else parts[""]

    def update(self, obs: PyTorchObs) -> None:
        for key, standardizer in zip(self.part_keys, self.standardizers, strict=True):
            standardizer.update(obs[key] if isinstance(obs, dict) else obs)  # type: ignore[operator]
