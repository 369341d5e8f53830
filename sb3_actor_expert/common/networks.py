"""Building blocks of the critics and the Actor."""

import copy
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_actor_expert.common.normalization import ObservationNormalizer, Scalar


class ObservationModel(BaseModel):
    """A network that starts by normalizing observations and extracting their features."""

    features_extractor: BaseFeaturesExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        normalizer: ObservationNormalizer,
        features_extractor: BaseFeaturesExtractor,
        normalize_images: bool,
    ):
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.normalizer = normalizer

    def features(self, obs: PyTorchObs) -> th.Tensor:
        """The features of a batch of raw observations."""
        return self.extract_features(self.normalizer(obs), self.features_extractor)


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


def row_of_largest(scores: th.Tensor, rows: th.Tensor) -> th.Tensor:
    """In each state, the one of ``rows`` (states, k, n) with the largest of ``scores`` (states, k)."""
    largest = scores.max(dim=1).indices.view(-1, 1, 1)  # On a CPU, several times as fast as argmax
    return rows.gather(1, largest.expand(-1, 1, rows.shape[2])).squeeze(1)


def frozen_copy(module: nn.Module, *shared: object) -> Any:
    """A copy that takes no gradient, and that holds the very same ``shared`` parts."""
    return copy.deepcopy(module, {id(part): part for part in shared}).requires_grad_(False)


@th.no_grad()
def follow(average: nn.Module, module: nn.Module, rate: Scalar) -> None:
    """Polyak-average the weights of ``module`` into ``average``, and copy its batch norm statistics."""
    for target, weight in zip(average.parameters(), module.parameters(), strict=True):
        target.lerp_(weight, rate)
    for (name, statistic), source in zip(average.named_buffers(), module.buffers(), strict=True):
        if "running_" in name:
            statistic.copy_(source)


def descend(optimizer: th.optim.Optimizer, loss: th.Tensor, learning_rate: Scalar) -> None:
    """One optimizer step on ``loss``. It touches no gradient outside the optimizer's own parameters."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"] if weight.requires_grad]
    for weight, gradient in zip(weights, th.autograd.grad(loss, weights, allow_unused=True), strict=True):
        # Fused optimizers read a gradient as flat memory
        weight.grad = gradient if gradient is None else gradient.contiguous()
    for group in optimizer.param_groups:
        # Compiled, Adam divides by the rate, and a schedule that ends at zero would leave NaN weights
        group["lr"] = learning_rate.clamp(min=1e-20) if isinstance(learning_rate, th.Tensor) else learning_rate
    optimizer.step()
    for weight in weights:
        weight.grad = None
