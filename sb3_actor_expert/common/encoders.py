"""The default features extractors for images. They subclass SB3's, since it passes ``normalized_image`` only to those."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, NatureCNN
from torch import nn

from sb3_actor_expert.common.precision import has_fast_bfloat16

#: The first layer's stride gives a map of about this many cells a side, so that its cost follows the number of pixels
FIRST_MAP = 21
N_FILTERS = 32


class ImageEncoder(NatureCNN):
    """
    Three narrow convolutions, and a few bounded features, as in DrQ-v2 (Yarats et al., https://arxiv.org/abs/2107.09645).

    :param observation_space: That of an image with its channels first
    :param features_dim: Number of features
    :param normalized_image: Whether any Box with three axes counts as an image, or only one of bytes
    """

    def __init__(self, observation_space: Any, features_dim: int = 64, normalized_image: bool = False):
        BaseFeaturesExtractor.__init__(self, observation_space, features_dim)
        if not is_image_space(observation_space, normalized_image=normalized_image):
            raise AssertionError(  # The type that SB3 raises
                f"`CnnPolicy` needs images, not {observation_space}. Use `MlpPolicy` for vectors and `MultiInputPolicy` "
                "for a Dict. For images that are already floats, pass `normalize_images=False` in `policy_kwargs`."
            )
        n_channels, *sides = observation_space.shape
        stride = tuple(max(round(side / FIRST_MAP), 1) for side in sides)
        shapes = [
            (n_channels, tuple(step + 2 for step in stride), stride),
            (N_FILTERS, (3, 3), (2, 2)),
            (N_FILTERS, (3, 3), (1, 1)),
        ]
        self.cnn = nn.Sequential()
        for n_inputs, kernel, steps in shapes:
            kernel = tuple(map(min, kernel, sides, strict=True))  # For a tiny image
            sides = [(side - size) // step + 1 for side, size, step in zip(sides, kernel, steps, strict=True)]
            self.cnn.extend([nn.Conv2d(n_inputs, N_FILTERS, kernel, steps), nn.ReLU()])  # type: ignore[arg-type]
        self.linear: Any = nn.Linear(N_FILTERS * sides[0] * sides[1], features_dim)
        self.norm = nn.LayerNorm(features_dim)

    def forward(self, observations: th.Tensor) -> th.Tensor:
        is_rough = self.training and has_fast_bfloat16(observations)
        with th.autocast("cpu", th.bfloat16, enabled=is_rough, cache_enabled=False):
            maps = self.cnn(observations.contiguous(memory_format=th.channels_last))
            features = self.linear(maps.permute(0, 2, 3, 1).flatten(1))
        return self.norm(features.float()).tanh()


class DictEncoder(CombinedExtractor):
    """
    Joins an :class:`ImageEncoder`'s features of each image to the other parts of a Dict, flattened.

    :param observation_space: Observation space
    :param cnn_output_dim: Number of features of each image
    :param normalized_image: As for :class:`ImageEncoder`
    """

    def __init__(self, observation_space: spaces.Dict, cnn_output_dim: int = 64, normalized_image: bool = False):
        parts = observation_space.spaces
        images = {key: part for key, part in parts.items() if is_image_space(part, normalized_image=normalized_image)}
        features_dim = sum(cnn_output_dim if key in images else get_flattened_obs_dim(part) for key, part in parts.items())
        BaseFeaturesExtractor.__init__(self, observation_space, features_dim)
        self.extractors = nn.ModuleDict(
            {
                key: ImageEncoder(part, cnn_output_dim, normalized_image) if key in images else nn.Flatten()
                for key, part in parts.items()
            }
        )
