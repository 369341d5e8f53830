from contextlib import AbstractContextManager
from typing import Any, Literal

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_actor_expert.actor_expert.actor import Actor
from sb3_actor_expert.actor_expert.averaging import leading_weights
from sb3_actor_expert.common.arguments import check_widths
from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.expert import Expert
from sb3_actor_expert.common.networks import ObservationModel
from sb3_actor_expert.common.policies import QPolicy
from sb3_actor_expert.common.saving.defaults import takes_saved_defaults
from sb3_actor_expert.common.types import Projection


class ActorExpertPolicy(QPolicy):
    """
    Holds the :class:`Actor` as ``actor``, and the :class:`Expert` as ``critic`` and ``critic_target``.

    It takes the arguments of :class:`QPolicy`, where ``net_arch`` may also be ``dict(pi=[...], qf=[...])``, and these:

    :param n_components: Number of Gaussians in the Actor's mixture
    :param min_std: Lower bound on their standard deviations, for actions scaled to [-1, 1]
    :param max_std: Upper bound on their standard deviations
    :param layer_norm: Whether the Actor's hidden layers have layer norm
    :param n_critics: Number of Expert networks. Their minimum is the value.
    :param n_bins: Number of bins of the Expert's categorical loss, or None for the squared loss
    :param batch_norm: Whether the Expert's hidden layers have batch norm and weight rows of unit length
    :param share_features_extractor: With ``"expert"``, the default for images, there is one features extractor, which the
        Expert alone trains. With True the Actor trains it too, and the target has a copy. With False each has its own.
    """

    ranks_samples = True

    actor: Actor
    critic: Expert

    @takes_saved_defaults
    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        normalize_observations: bool | None = None,
        normalize_values: bool = True,
        *,
        n_components: int = 4,
        min_std: float = 0.1,
        max_std: float = 1.0,
        layer_norm: bool = True,
        n_critics: int = 2,
        n_bins: int | None = 51,
        batch_norm: bool = True,
        share_features_extractor: bool | Literal["expert"] | None = None,
        random_shift: float | None = None,
    ):
        self.n_components = n_components
        self.min_std = min_std
        self.max_std = max_std
        self.layer_norm = layer_norm
        self.n_critics = n_critics
        self.n_bins = n_bins
        self.batch_norm = batch_norm
        self.share_features_extractor = share_features_extractor
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            net_arch,
            activation_fn,
            features_extractor_class,
            features_extractor_kwargs,
            normalize_images,
            optimizer_class,
            optimizer_kwargs,
            normalize_observations,
            normalize_values,
            random_shift=random_shift,
        )

    @property
    def has_one_encoder(self) -> bool:
        return self.share_features_extractor == "expert"

    def _build(self, learning_rate: float) -> None:
        if self.share_features_extractor is None:
            self.share_features_extractor = "expert" if self.encodes_images else False
        if self.share_features_extractor not in ("expert", True, False):
            raise ValueError(
                f'`share_features_extractor` must be "expert", True or False, not {self.share_features_extractor!r}'
            )
        super()._build(learning_rate)
        self.actor = Actor(
            self.observation_space,
            self.action_space,
            self.critic.normalizer,
            self.critic.features_extractor if self.share_features_extractor else self.make_features_extractor(),
            self.normalize_images,
            self._widths("pi"),
            self.activation_fn,
            self.n_components,
            self.min_std,
            self.max_std,
            self.layer_norm,
        )
        self.actor.optimizer = self._make_optimizer(self.actor.net if self.has_one_encoder else self.actor, learning_rate)

    def _widths(self, network: str) -> list[int]:
        if not isinstance(self.net_arch, dict):
            return super()._widths(network)
        if set(self.net_arch) != {"pi", "qf"}:
            raise ValueError(f"As a dict, `net_arch` must have exactly the keys 'pi' and 'qf', not {list(self.net_arch)}")
        return check_widths("net_arch", self.net_arch[network])

    def trained_networks(self) -> dict[str, ObservationModel]:
        return {"actor": self.actor, "critic": self.critic}

    def make_critic(self, **kwargs: Any) -> Expert:
        return Expert(n_critics=self.n_critics, n_bins=self.n_bins, batch_norm=self.batch_norm, **kwargs)

    def bootstrap_actions(self, next_obs: PyTorchObs, target_features: th.Tensor, project: Projection) -> th.Tensor:
        return self.actor.heaviest_mode(target_features if self.has_one_encoder else self.actor.features_extractor(next_obs))

    def actor_step_features(self, obs: PyTorchObs, features: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The Actor's features of encoded observations and the Expert's, given those that the Expert has just trained on."""
        if self.has_one_encoder:
            return features.detach(), features.detach()
        for_actor = self.actor.features_extractor(obs)
        with th.no_grad():  # Ranking must not see dropout, nor move batch norm statistics
            return for_actor, self.critic.features_extractor.eval()(obs)

    def exploring(self) -> AbstractContextManager[None]:
        return leading_weights(self.actor.net)

    def propose_with(self, obs: PyTorchObs, shares: th.Tensor, noise: th.Tensor, project: Projection) -> th.Tensor:
        if getattr(self._predict, "__func__", None) is not ActorExpertPolicy._predict:  # The user has their own way to act
            return super().propose_with(obs, shares, noise, project)
        return self.actor.explore(self.actor.distribution(obs).sample_with(shares[None], noise[None])[0])

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.actor.forward(observation, deterministic)


MlpPolicy = ActorExpertPolicy


class CnnPolicy(ActorExpertPolicy):
    """The policy for images."""

    default_features_extractor = ImageEncoder


class MultiInputPolicy(ActorExpertPolicy):
    """The policy for Dict observations."""

    default_features_extractor = DictEncoder
