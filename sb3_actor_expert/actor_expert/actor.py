import math
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from sb3_actor_expert.actor_expert.averaging import add_leads
from sb3_actor_expert.actor_expert.mixture import GaussianMixture, HybridMixture
from sb3_actor_expert.common.arguments import argument_names, check_bool, check_float, check_int
from sb3_actor_expert.common.networks import ObservationModel, mlp, row_of_largest
from sb3_actor_expert.common.normalization import ObservationNormalizer
from sb3_actor_expert.common.scaled_policy import ScaledPolicy


class Actor(ObservationModel, ScaledPolicy):
    """
    A mixture of Gaussians over actions scaled to [-1, 1]. Its max action is the mode of its heaviest component.

    :class:`ActorExpertPolicy` describes the arguments.
    """

    std_range: th.Tensor
    #: For each discrete entry, where its choices are among a component's outputs. Shorter lists are padded with -1.
    choice_positions: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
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

        n_choices, n_continuous = self.actions.n_choices, self.actions.n_continuous
        self.output_sizes = [1, n_continuous, n_continuous, sum(n_choices)]
        if n_choices:
            positions = pad_sequence(list(th.arange(sum(n_choices)).split(n_choices)), batch_first=True, padding_value=-1)
            self.register_buffer("choice_positions", positions, persistent=False)
        n_outputs = self.n_components * sum(self.output_sizes)
        self.net = mlp(features_extractor.features_dim, n_outputs, net_arch, activation_fn, self.layer_norm)
        with th.no_grad():
            # Start with equal weights and wide components whose means are spread out, so that they can find different peaks
            output_layer: Any = self.net[-1]
            output_layer.weight.mul_(0.1)
            _, mean_bias, *_ = self._split(output_layer.bias.zero_())
            mean_bias += th.linspace(-1, 1, self.n_components + 2)[1:-1, None].atanh()
        add_leads(self.net)
        # A tensor, so that Actors which differ only in it share their compiled code
        self.register_buffer("std_range", th.tensor([self.min_std, self.max_std]), persistent=False)

    def _split(self, outputs: th.Tensor) -> tuple[th.Tensor, ...]:
        return outputs.view(-1, self.n_components, sum(self.output_sizes)).split_with_sizes(self.output_sizes, dim=2)

    def _by_entry(self, choice_logits: th.Tensor) -> th.Tensor:
        return choice_logits[..., self.choice_positions].masked_fill(self.choice_positions < 0, -math.inf)

    def mixture(self, features: th.Tensor) -> GaussianMixture:
        # Strided slices would miss the vectorized kernels
        logits, means, stds, choice_logits = (part.contiguous() for part in self._split(self.net(features)))
        gaussians = (
            logits.squeeze(2).log_softmax(dim=1),
            means.tanh(),
            self.std_range[0].lerp(self.std_range[1], stds.sigmoid()),
        )
        if not self.actions.n_choices:
            return GaussianMixture(*gaussians)
        return HybridMixture(*gaussians, self._by_entry(choice_logits).log_softmax(dim=3))

    def heaviest_mode(self, features: th.Tensor) -> th.Tensor:
        logits, means, _, choice_logits = self._split(self.net(features))
        mode = row_of_largest(logits, means).tanh()
        if not self.actions.n_choices:
            return mode
        return th.cat([mode, self._by_entry(row_of_largest(logits, choice_logits)).argmax(dim=2).float()], dim=1)

    def explore(self, samples: th.Tensor) -> th.Tensor:
        """Samples of the mixture as actions to take. ``min_std`` keeps the discrete choices varied too."""
        return self.actions.clip(self.actions.redraw_choices(samples, self.std_range[0]))

    def distribution(self, obs: PyTorchObs) -> GaussianMixture:
        """The mixture for a batch of raw observations."""
        return self.mixture(self.features(obs))

    def max_action(self, obs: PyTorchObs) -> th.Tensor:
        """The mode of the heaviest component, for a batch of raw observations."""
        return self.heaviest_mode(self.features(obs))

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.max_action(obs) if deterministic else self.explore(self.distribution(obs).sample(1)[0])

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.forward(observation, deterministic)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in argument_names(type(self))}
