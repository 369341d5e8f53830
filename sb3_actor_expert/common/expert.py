import math
from itertools import pairwise
from typing import Any

import torch as th
import torch.nn.functional as F
from torch import nn

from sb3_actor_expert.common.arguments import check_bool, check_int
from sb3_actor_expert.common.critic import Critic
from sb3_actor_expert.common.value_loss import CategoricalValue, ScalarValue


class EnsembleLayer(nn.Module):
    """
    One linear layer of every critic, optionally with batch norm.

    Activations are (critics, units, rows). In that layout the ensemble is one batched product and one batch norm.
    """

    running_mean: th.Tensor
    running_var: th.Tensor

    def __init__(self, n_critics: int, n_inputs: int, n_outputs: int, batch_norm: bool):
        super().__init__()
        self.batch_norm = batch_norm
        bound = 1 / math.sqrt(n_inputs)
        self.weight = nn.Parameter(th.empty(n_critics, n_outputs, n_inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(th.zeros(n_critics * n_outputs))
        if batch_norm:
            # The gain is 1 + this, so that weight decay pulls it to 1
            self.gain = nn.Parameter(th.zeros(n_critics * n_outputs))
            self.register_buffer("running_mean", th.zeros(n_critics * n_outputs))
            self.register_buffer("running_var", th.ones(n_critics * n_outputs))

    def finish(self, product: th.Tensor, batch_statistics: bool) -> th.Tensor:
        """All that follows the product of ``weight`` and the inputs."""
        if not self.batch_norm:
            return product + self.bias.view(len(product), -1, 1)
        channels = product.reshape(1, len(self.bias), -1)
        return F.batch_norm(channels, self.running_mean, self.running_var, 1 + self.gain, self.bias, batch_statistics).view_as(
            product
        )


class InputGain(nn.Module):
    """
    A learned gain on each input of each critic, applied to the first layer's weights.

    A high learning rate keeps every weight jittering. One gain can silence a useless input in all the units at once.
    """

    #: The gains move this many times as fast as the other weights
    SPEED = 2.0
    #: A row of unit length divides its weight among all the inputs, and the action is only a few of them
    INITIAL_ACTION_GAIN = 2.0

    def __init__(self, n_critics: int, features_dim: int, action_dim: int):
        super().__init__()
        gains = th.cat([th.ones(features_dim), th.full((action_dim,), self.INITIAL_ACTION_GAIN)])
        self.exponent = nn.Parameter((gains.log() / self.SPEED).repeat(n_critics, 1, 1))

    def forward(self, weight: th.Tensor) -> th.Tensor:
        return weight * (self.SPEED * self.exponent).exp()


class Expert(Critic):
    """
    An unconstrained Q network over the features and the action.

    With batch norm, (s, a) and (s', a') pass through training as one batch, so that the statistics cover the actions
    of both the buffer and the policy. Everything else uses the running statistics.

    :param net_arch: Widths of the hidden layers
    :param activation_fn: Activation function
    :param n_critics: Number of networks
    :param n_bins: Number of bins of the categorical value loss, or None for the squared loss
    :param batch_norm: Whether hidden layers have batch norm and weight rows of unit length, and inputs a learned gain
    """

    def __init__(
        self,
        *,
        net_arch: list[int],
        activation_fn: type[nn.Module],
        n_critics: int,
        n_bins: int | None,
        batch_norm: bool,
        **kwargs: Any,
    ):
        super().__init__(**kwargs)
        if n_bins is not None and not self.value_scale.enabled:
            raise ValueError(
                "`normalize_values=False` needs `n_bins=None`: bins that do not follow the values would clip them"
            )
        self.n_critics = check_int("n_critics", n_critics)
        self.head = ScalarValue() if n_bins is None else CategoricalValue(n_bins)
        widths = [self.features_dim + self.action_dim, *net_arch, self.head.n_outputs]
        self.widest_layer = self.n_critics * max(self.action_dim, *widths[1:])
        self.batch_norm = check_bool("batch_norm", batch_norm) and len(net_arch) > 0
        self.input_gain = InputGain(self.n_critics, self.features_dim, self.action_dim) if self.batch_norm else nn.Identity()
        self.layers: Any = nn.ModuleList(
            EnsembleLayer(self.n_critics, n_inputs, n_outputs, self.batch_norm and depth < len(net_arch))
            for depth, (n_inputs, n_outputs) in enumerate(pairwise(widths))
        )
        if self.batch_norm and self.features_dim == 1:
            # A lone feature is usually a bandit's constant. With equal biases, every unit would then bend at the same action.
            self.layers[0].bias = nn.Parameter(th.linspace(-2, 2, net_arch[0]).repeat(self.n_critics))
        self.activations = nn.ModuleList(activation_fn() for _ in net_arch)
        self.constrain()

    def _first_product(self, weight: th.Tensor, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        if len(actions) == 1:
            # From a column-major weight autograd makes a wide product, which is twice as fast as the tall one
            return weight.T.contiguous().T @ th.cat([features, actions[0]], dim=1).T
        # The features' share is computed once a state, however many actions it has
        state_weight, action_weight = weight.split([self.features_dim, self.action_dim], dim=1)
        by_action = (action_weight @ actions.flatten(0, 1).T).unflatten(1, actions.shape[:2])
        return (state_weight @ features.T).unsqueeze(1) + by_action

    def _outputs(self, features: th.Tensor, actions: th.Tensor, half: int | None = None) -> th.Tensor:
        """With ``half``, the rows are a joint training batch, and only that half of them needs its outputs."""
        batch_statistics = half is not None
        first, *others = self.layers
        product = self._first_product(self.input_gain(first.weight).flatten(0, 1), features, actions)
        hidden = first.finish(product.view(*first.weight.shape[:2], -1), batch_statistics)
        for activation, layer in zip(self.activations, others, strict=True):
            if half is not None and not layer.batch_norm:
                hidden = hidden.unflatten(2, (2, -1))[:, :, half]
            hidden = layer.finish(th.bmm(layer.weight, activation(hidden)), batch_statistics)
        return hidden

    def _joint_outputs(self, features: th.Tensor, actions: th.Tensor, half: int) -> th.Tensor:
        if not self.batch_norm:
            return self._outputs(features[half], actions[half, None])
        return self._outputs(features.flatten(0, 1), actions.flatten(0, 1)[None], half)

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.head.value(self._outputs(features, actions)).unflatten(1, actions.shape[:2])

    def next_values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return self.head.value(self._joint_outputs(features, actions, half=1))

    def loss(self, features: th.Tensor, actions: th.Tensor, targets: th.Tensor) -> th.Tensor:
        return self.head.loss(self._joint_outputs(features, actions, half=0), targets)

    @th.no_grad()
    def constrain(self) -> None:
        # Batch norm ignores a row's length, which would otherwise grow and so shrink the effective learning rate
        for layer in self.layers:
            if layer.batch_norm:
                layer.weight.copy_(F.normalize(layer.weight, dim=2))
