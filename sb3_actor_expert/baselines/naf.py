from typing import Any, ClassVar

import torch as th
from torch import nn

from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_bool, check_float
from sb3_actor_expert.common.critic import Critic
from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.networks import mlp
from sb3_actor_expert.common.policies import GreedyPolicy
from sb3_actor_expert.common.saving.defaults import takes_saved_defaults


class QuadraticCritic(Critic):
    """Q(s, a) = V(s) - (a - mu)' L L' (a - mu) / 2, with L lower triangular."""

    positions: th.Tensor

    def __init__(self, *, net_arch: list[int], activation_fn: type[nn.Module], layer_norm: bool, **kwargs: Any):
        super().__init__(**kwargs)
        rows, columns = th.tril_indices(self.action_dim, self.action_dim)
        positions = th.zeros(self.action_dim, self.action_dim, dtype=th.long)
        positions[rows, columns] = th.arange(len(rows))
        self.register_buffer("positions", positions, persistent=False)
        self.output_sizes = [1, self.action_dim, len(rows)]
        self.net = mlp(self.features_dim, sum(self.output_sizes), net_arch, activation_fn, layer_norm)

    def quadratic(self, features: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """V, mu and L of each state."""
        value, mean, entries = self.net(features).split(self.output_sizes, dim=1)
        raw = entries[:, self.positions]
        diagonal = th.eye(self.action_dim, dtype=th.bool, device=raw.device)
        return value[:, 0], mean.tanh(), th.where(diagonal, raw.clamp(-5, 5).exp(), raw.tril())

    def values(self, features: th.Tensor, actions: th.Tensor) -> th.Tensor:
        value, mean, factor = self.quadratic(features)
        projected = (actions - mean).transpose(0, 1) @ factor
        return (value - 0.5 * projected.square().sum(dim=2).T).unsqueeze(0)


class NAFPolicy(GreedyPolicy):
    """
    It takes the arguments of :class:`GreedyPolicy`, and these:

    :param covariance_scale: k. Above 0, exploration draws from N(mu, k (L L')^-1), as on the poster.
    :param layer_norm: Whether hidden layers have layer norm
    """

    critic: QuadraticCritic

    @takes_saved_defaults
    def __init__(self, *args: Any, covariance_scale: float = 0.0, layer_norm: bool = True, **kwargs: Any):
        self.covariance_scale = check_float("covariance_scale", covariance_scale)
        self.layer_norm = check_bool("layer_norm", layer_norm)
        super().__init__(*args, **kwargs)

    def make_critic(self, **kwargs: Any) -> QuadraticCritic:
        return QuadraticCritic(layer_norm=self.layer_norm, **kwargs)

    def argmax(self, critic: QuadraticCritic, features: th.Tensor) -> th.Tensor:
        return critic.quadratic(features)[1]

    def explore(self, features: th.Tensor) -> th.Tensor:
        _, mean, factor = self.critic.quadratic(features)
        if self.covariance_scale == 0:
            return mean
        noise = th.linalg.solve_triangular(factor.mT, th.randn_like(mean).unsqueeze(2), upper=True)
        return mean + self.covariance_scale**0.5 * noise.squeeze(2)


MlpPolicy = NAFPolicy


class CnnPolicy(NAFPolicy):
    default_features_extractor = ImageEncoder


class MultiInputPolicy(NAFPolicy):
    default_features_extractor = DictEncoder


class NAF(ContinuousQLearning):
    """
    Normalized Advantage Functions: Q is quadratic in the action, so its argmax has a closed form.

    Paper: https://arxiv.org/abs/1603.00748
    """

    name = "NAF"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
