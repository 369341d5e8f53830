"""Building blocks of the critics and the Actor."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import get_flattened_obs_dim, preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_actor_expert.common.actions.hybrid import make_actions
from sb3_actor_expert.common.normalization import ObservationNormalizer


class ObservationModel(BaseModel):
    """A network that starts by normalizing observations and extracting their features."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        normalizer: ObservationNormalizer,
        features_extractor: BaseFeaturesExtractor,
        normalize_images: bool,
    ):
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.normalizer = normalizer
        self.actions = make_actions(action_space)
        self.action_dim = self.actions.dim

    @property
    def is_frozen(self) -> bool:
        return is_frozen(self)

    def encode(self, obs: PyTorchObs) -> PyTorchObs:
        """What a features extractor takes. It is the same for all the networks of a policy."""
        return preprocess_obs(self.normalizer(obs), self.observation_space, self.normalize_images)

    def features(self, obs: PyTorchObs) -> th.Tensor:
        """The features of a batch of raw observations."""
        return self.features_extractor(self.encode(obs))


class HiddenLayerExtractor(BaseFeaturesExtractor):
    """
    One ReLU layer over the flattened observation: the poster's state layer, which comes before the action joins.

    :param observation_space: Observation space
    :param features_dim: Width of the layer
    """

    def __init__(self, observation_space: spaces.Space, features_dim: int = 200):
        super().__init__(observation_space, features_dim)
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(get_flattened_obs_dim(observation_space), features_dim), nn.ReLU())

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations)


def mlp(n_inputs: int, n_outputs: int, net_arch: list[int], activation_fn: type[nn.Module], layer_norm: bool) -> nn.Sequential:
    post_linear: list[type[nn.Module]] = [nn.LayerNorm] if layer_norm else []
    return nn.Sequential(*create_mlp(n_inputs, n_outputs, net_arch, activation_fn, post_linear_modules=post_linear))


def is_frozen(module: nn.Module) -> bool:
    """Whether it has weights, and none of them trains."""
    return {weight.requires_grad for weight in module.parameters()} == {False}


def row_of_largest(scores: th.Tensor, rows: th.Tensor) -> th.Tensor:
    """In each state, the one of ``rows`` (states, k, n) with the largest of ``scores`` (states, k)."""
    largest = scores.max(dim=1).indices.view(-1, 1, 1)  # On a CPU, several times as fast as argmax
    return rows.gather(1, largest.expand(-1, 1, rows.shape[2])).squeeze(1)
