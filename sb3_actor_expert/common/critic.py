from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_actor_expert.common.networks import ObservationModel
from sb3_actor_expert.common.optim import polyak_update
from sb3_actor_expert.common.types import QFunction, Scalar
from sb3_actor_expert.common.value_scale import ValueScale


class Transitions(NamedTuple):
    """What a critic learns from: (s, a, r, s', a'), with states as features and a' the max action."""

    features: th.Tensor
    actions: th.Tensor
    rewards: th.Tensor
    #: The factor on the value of (s', a'). It is 0 where the episode terminated.
    discounts: th.Tensor
    next_features: th.Tensor
    next_actions: th.Tensor
    #: Factors on each transition's loss
    weights: Scalar = 1.0
    #: How far their statistics stand for all that the critic has learned from, from 0 to 1
    trust: Scalar = 1.0


class Critic(ObservationModel, ABC):
    """
    A representation of Q, with its TD target and its loss.

    A subclass gives :meth:`values`; the rest has defaults for a scalar target and a squared loss.
    Actions are flat and scaled to [-1, 1]. :meth:`forward` and :meth:`td_targets` answer in the reward's units,
    and every other value is normalized by ``value_scale``.

    :param normalize_values: Whether to learn values scaled to [-1, 1]
    """

    def __init__(self, *, normalize_values: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.features_dim = self.features_extractor.features_dim
        self.value_scale = ValueScale(normalize_values)

    @abstractmethod
    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """
        Value several actions in each state.

        :param features: (states, features)
        :param actions: (actions, states, action dimensions)
        :return: (critics, actions, states)
        """

    def q_function(self, features: th.Tensor, pessimism: Scalar = 1.0) -> QFunction:
        """Q in these states, as a function of the actions alone. By default it is the minimum over the critics."""
        return lambda actions: _combine(self.values(features, actions), pessimism)

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """One column of Q values for each critic, as SB3's ``ContinuousCritic`` gives."""
        values = self.values(self.features(obs), actions.reshape(1, -1, self.action_dim))
        return tuple(self.value_scale.denormalize(values).mT)

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """The first column of :meth:`forward`."""
        return self(obs, actions)[0]

    def next_values(self, transitions: Transitions) -> th.Tensor:
        """The values (critics, states) of (s', a')."""
        return self.values(transitions.next_features, transitions.next_actions[None])[:, 0]

    @th.no_grad()
    def td_targets(self, target_network: Critic, transitions: Transitions, pessimism: Scalar) -> th.Tensor:
        """r + gamma Q(s', a'), by the target network."""
        next_values = target_network.value_scale.denormalize(_combine(target_network.next_values(transitions), pessimism))
        return transitions.rewards + transitions.discounts * next_values

    def loss(self, transitions: Transitions, targets: th.Tensor) -> th.Tensor:
        """The loss of (s, a) against the result of :meth:`td_targets`."""
        values = self.values(transitions.features, transitions.actions[None])
        return (transitions.weights * (values - self.value_scale.normalize(targets)).square()).mean()

    def constrain(self) -> None:
        """Restore what must hold of the weights, after an optimizer step."""

    def update_target(self, target_network: Critic, tau: Scalar) -> None:
        """Move the target network towards this one."""
        polyak_update(self, target_network, tau)
        target_network.value_scale.move_towards(self.value_scale.center_and_radius, tau)


def _combine(values: th.Tensor, pessimism: Scalar) -> th.Tensor:
    """One value from those of all the critics: their mean at a pessimism of 0, and their minimum at 1."""
    return values.mean(dim=0).lerp(values.amin(dim=0), pessimism)
