from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.common.arguments import argument_names, check_bool, check_float, check_int
from sb3_actor_expert.common.networks import ObservationModel, mlp, row_of_largest
from sb3_actor_expert.common.normalization import ObservationNormalizer
from sb3_actor_expert.common.policies import BoxPolicy


class Actor(ObservationModel, BoxPolicy):
    """
    A mixture of Gaussians over actions scaled to [-1, 1]. Its max action is the mean of its heaviest component.

    :class:`ActorExpertPolicy` describes the arguments.
    """

    std_range: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        normalizer: ObservationNormalizer,
        features_extractor: BaseFeaturesExtractor,
        normalize_images: bool,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        n_components: int,
        min_std: float,
        max_std: float,
        layer_norm: bool,
    ):
        super().__init__(observation_space, action_space, normalizer, features_extractor, normalize_images)
        self.net_arch = net_arch
        self.activation_fn = activation_fn
        self.n_components = check_int("n_components", n_components)
        self.min_std = check_float("min_std", min_std, above=True)
        self.max_std = check_float("max_std", max_std, low=self.min_std)
        self.layer_norm = check_bool("layer_norm", layer_norm)

        n_outputs = self.n_components * (1 + 2 * self.action_dim)
        self.net = mlp(features_extractor.features_dim, n_outputs, net_arch, activation_fn, self.layer_norm)
        with th.no_grad():
            # Start with equal weights and wide components whose means are spread out, so that they can find different peaks
            output_layer: Any = self.net[-1]
            output_layer.weight.mul_(0.1)
            _, mean_bias, _ = self._split(output_layer.bias.zero_())
            mean_bias += th.linspace(-1, 1, self.n_components + 2)[1:-1, None].atanh()
        # A tensor, so that Actors which differ only in it share their compiled code
        self.register_buffer("std_range", th.tensor([self.min_std, self.max_std]), persistent=False)

    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        by_component = outputs.view(-1, self.n_components, 1 + 2 * self.action_dim)
        logits, means, stds = by_component.split_with_sizes([1, self.action_dim, self.action_dim], dim=2)
        return logits, means, stds

    def mixture(self, encoded_obs: PyTorchObs) -> GaussianMixture:
        outputs = self.net(self.features_extractor(encoded_obs))
        # Strided slices would miss the vectorized kernels
        logits, means, stds = (part.contiguous() for part in self._split(outputs))
        stds = self.std_range[0].lerp(self.std_range[1], stds.sigmoid())
        return GaussianMixture(logits.squeeze(2).log_softmax(dim=1), means.tanh(), stds)

    def heaviest_mean(self, encoded_obs: PyTorchObs) -> th.Tensor:
        logits, means, _ = self._split(self.net(self.features_extractor(encoded_obs)))
        return row_of_largest(logits, means).tanh()

    def distribution(self, obs: PyTorchObs) -> GaussianMixture:
        """The mixture for a batch of raw observations."""
        return self.mixture(self.encode(obs))

    def max_action(self, obs: PyTorchObs) -> th.Tensor:
        """The mean of the heaviest component, for a batch of raw observations."""
        return self.heaviest_mean(self.encode(obs))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.max_action(obs) if deterministic else self.actions.project(self.distribution(obs).sample(1)[0])

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.forward(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in argument_names(type(self))}
