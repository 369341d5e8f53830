from abc import ABC, abstractmethod
from typing import Any

import torch as th
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_actor_expert.common.elites import QFunction
from sb3_actor_expert.common.networks import ObservationModel, follow
from sb3_actor_expert.common.normalization import Scalar, ValueScale


class Critic(ObservationModel, ABC):
    """
    A representation of Q. A subclass gives :meth:`values`; the rest has defaults for one network and a squared loss.

    Actions are flat and scaled to [-1, 1]. Only :meth:`forward` answers in the reward's units:
    every other value is normalized by ``value_scale``.

    :param normalize_values: Whether to learn values scaled to [-1, 1]
    """

    def __init__(self, *, normalize_values: bool, **kwargs: Any):
        super().__init__(**kwargs)
        self.features_dim = self.features_extractor.features_dim
        self.action_dim = get_action_dim(self.action_space)
        self.value_scale = ValueScale(normalize_values)

    @abstractmethod
    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """
        Value several actions in each state.

        :param features: (states, features)
        :param actions: (actions, states, action dimensions)
        :return: (critics, actions, states)
        """

    def q_function(self, features: th.Tensor) -> QFunction:
        """The minimum over the critics in these states, as a function of the actions alone."""
        return lambda actions: self.values(features, actions).amin(dim=0)

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        """One column of Q values for each critic, as SB3's ``ContinuousCritic`` gives."""
        values = self.values(self.features(obs), actions.reshape(1, -1, self.action_dim))
        return tuple(self.value_scale.denormalize(values).mT)

    def next_values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The values (critics, states) of (s', a'). The arguments stack (s, a) and (s', a') along their first axis."""
        return self.values(features[1], actions[1:])[:, 0]

    def loss(self, features: th.Tensor, actions: th.Tensor, targets: th.Tensor) -> th.Tensor:
        """The loss of (s, a) against ``targets``, with arguments stacked as for :meth:`next_values`."""
        return (self.values(features[0], actions[:1]) - targets).square().mean()

    def constrain(self) -> None:
        """Restore what must hold of the weights, after an optimizer step."""

    def track(self, online: "Critic", tau: Scalar) -> None:
        """As a target network, move towards the online one."""
        follow(self, online, tau)
        self.value_scale.approach(online.value_scale.center_and_radius, tau)
