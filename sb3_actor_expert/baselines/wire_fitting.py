from typing import Any, ClassVar

import torch as th
from torch import nn

from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_bool, check_candidates_fit, check_int
from sb3_actor_expert.common.critic import Critic
from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.networks import mlp, row_of_largest
from sb3_actor_expert.common.policies import GreedyPolicy
from sb3_actor_expert.common.saving.defaults import takes_saved_defaults


class WireCritic(Critic):
    """Q(s, .) interpolates wires (a_i, q_i) by inverse distance, so that it never exceeds the best of them."""

    def __init__(self, *, net_arch: list[int], activation_fn: type[nn.Module], n_wires: int, layer_norm: bool, **kwargs: Any):
        super().__init__(**kwargs)
        check_candidates_fit("n_wires", n_wires, (net_arch or [self.features_dim])[-1], 1 + self.action_dim)
        self.net = mlp(self.features_dim, n_wires * (1 + self.action_dim), net_arch, activation_fn, layer_norm)
        self.smoothing_logits = nn.Parameter(th.zeros(n_wires))

    def wires(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The wires' values (states, wires) and actions (states, action dimensions, wires)."""
        outputs = self.net(features).unflatten(1, (1 + self.action_dim, -1))
        return outputs[:, 0], outputs[:, 1:].tanh()

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        wire_values, wire_actions = self.wires(features)
        shortfalls = wire_values.amax(dim=1, keepdim=True) - wire_values
        distances = (actions.unsqueeze(3) - wire_actions).square().sum(dim=2) + self.smoothing_logits.sigmoid() * shortfalls
        weights = 1 / (distances + 1e-5)
        return ((weights * wire_values).sum(dim=2) / weights.sum(dim=2)).unsqueeze(0)


class WireFittingPolicy(GreedyPolicy):
    """
    It takes the arguments of :class:`GreedyPolicy`, and these:

    :param n_wires: Number of wires in each state
    :param layer_norm: Whether hidden layers have layer norm
    """

    critic: WireCritic

    @takes_saved_defaults
    def __init__(self, *args: Any, n_wires: int = 32, layer_norm: bool = True, **kwargs: Any):
        self.n_wires = check_int("n_wires", n_wires)
        self.layer_norm = check_bool("layer_norm", layer_norm)
        super().__init__(*args, **kwargs)

    def make_critic(self, **kwargs: Any) -> WireCritic:
        return WireCritic(n_wires=self.n_wires, layer_norm=self.layer_norm, **kwargs)

    def check_batch_size(self, batch_size: int) -> None:
        check_candidates_fit("n_wires", self.n_wires, batch_size, 1 + self.critic.action_dim)

    def argmax(self, critic: WireCritic, features: th.Tensor) -> th.Tensor:
        wire_values, wire_actions = critic.wires(features)
        return row_of_largest(wire_values, wire_actions.mT)


MlpPolicy = WireFittingPolicy


class CnnPolicy(WireFittingPolicy):
    default_features_extractor = ImageEncoder


class MultiInputPolicy(WireFittingPolicy):
    default_features_extractor = DictEncoder


class WireFitting(ContinuousQLearning):
    """
    Wire-Fitting: Q interpolates learned (action, value) pairs, so its argmax is the best pair's action.

    Paper: Baird and Klopf (1993), Reinforcement Learning with High-Dimensional, Continuous Actions
    """

    name = "WireFitting"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
