from itertools import pairwise
from typing import Any

import torch as th
from torch import nn

from sb3_actor_expert.common.arguments import check_bool, check_int
from sb3_actor_expert.common.critic import Critic, Transitions
from sb3_actor_expert.common.expert.heads import CategoricalValue, ScalarValue
from sb3_actor_expert.common.expert.layers import EnsembleLayer, InputGain
from sb3_actor_expert.common.precision import rough_product
from sb3_actor_expert.common.types import Product, Scalar


class Expert(Critic):
    """
    An unconstrained Q network over the features and the action.

    With batch norm, (s, a) and (s', a') pass through training as one batch, so that the statistics cover the actions
    of both the buffer and the policy, as in CrossQ (Bhatt et al., https://openreview.net/forum?id=PczQtTsTIX).
    Everything else uses the running statistics.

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
        self.n_action_inputs = self.actions.encoded_dim
        widths = [self.features_dim + self.n_action_inputs, *net_arch, self.head.n_outputs]
        self.widest_layer = self.n_critics * max(self.n_action_inputs, *widths[1:])
        self.batch_norm = check_bool("batch_norm", batch_norm) and len(net_arch) > 0
        self.input_gain = (
            InputGain(self.n_critics, self.features_dim, self.n_action_inputs) if self.batch_norm else nn.Identity()
        )
        self.layers: Any = nn.ModuleList(
            EnsembleLayer(self.n_critics, n_inputs, n_outputs, self.batch_norm and depth < len(net_arch))
            for depth, (n_inputs, n_outputs) in enumerate(pairwise(widths))
        )
        if self.batch_norm and self.features_dim == 1:
            # A lone feature is usually a bandit's constant. With equal biases, every unit would then bend at the same action.
            self.layers[0].bias = nn.Parameter(th.linspace(-2, 2, net_arch[0]).repeat(self.n_critics))
        self.activations = nn.ModuleList(activation_fn() for _ in net_arch)
        self.constrain()

    def _first_product(self, weight: th.Tensor, features: th.Tensor, actions: th.Tensor, multiply: Product) -> th.Tensor:
        if len(actions) == 1:
            # Storing the weight by columns makes autograd compute its gradient transposed, which a CPU does twice as fast
            return multiply(weight.T.contiguous().T, th.cat([features, actions[0]], dim=1).T)
        # The features' share is computed once a state, however many actions it has
        state_weight, action_weight = weight.split([self.features_dim, self.n_action_inputs], dim=1)
        by_action = (action_weight @ actions.flatten(0, 1).T).unflatten(1, actions.shape[:2])
        return multiply(state_weight, features.T).unsqueeze(1) + by_action

    def _last_hidden(self, features: th.Tensor, actions: th.Tensor, trust: Scalar | None = None) -> th.Tensor:
        """The last hidden layer before its activation, or the outputs if there is no hidden layer."""
        # Training and slopes do not mind rounding, but ranking close actions would
        first, multiply = self.layers[0], rough_product if trust is not None or actions.requires_grad else th.matmul
        weight = self.input_gain(first.weight).flatten(0, 1)
        product = self._first_product(weight, features, self.actions.encode(actions), multiply)
        hidden = first.normalize_and_shift(product.view(*first.weight.shape[:2], -1), trust)
        for depth in range(1, len(self.activations)):
            hidden = self.layers[depth](self.activations[depth - 1](hidden), trust, multiply)
        return hidden

    def _outputs(self, last_hidden: th.Tensor) -> th.Tensor:
        return self.layers[-1](self.activations[-1](last_hidden)) if self.activations else last_hidden

    def _training_outputs(self, transitions: Transitions, of_next: bool) -> th.Tensor:
        """The outputs for (s, a), or for (s', a')."""
        features, actions = (transitions.features, transitions.next_features), (transitions.actions, transitions.next_actions)
        if not self.batch_norm:
            return self._outputs(self._last_hidden(features[of_next], actions[of_next][None]))
        joint = self._last_hidden(th.cat(features), th.cat(actions)[None], transitions.trust)
        return self._outputs(joint.unflatten(2, (2, -1))[:, :, int(of_next)])

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        outputs = self._outputs(self._last_hidden(features, actions))
        return self.head.value(outputs).unflatten(1, actions.shape[:2])

    def next_values(self, transitions: Transitions) -> th.Tensor:
        return self.head.value(self._training_outputs(transitions, of_next=True))

    def loss(self, transitions: Transitions, targets: th.Tensor) -> th.Tensor:
        losses = self.head.loss(self._training_outputs(transitions, of_next=False), self.value_scale.normalize(targets))
        return (transitions.weights * losses).mean()

    def constrain(self) -> None:
        for layer in self.layers:
            layer.constrain()
