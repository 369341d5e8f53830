import copy
from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_actor_expert.common.actions.constraint import Constraint
from sb3_actor_expert.common.actions.hybrid import make_actions
from sb3_actor_expert.common.arguments import argument_names, check_bool, check_float, check_widths
from sb3_actor_expert.common.critic import Critic
from sb3_actor_expert.common.data.augment import has_images, shift_images
from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.networks import ObservationModel
from sb3_actor_expert.common.normalization import ObservationNormalizer
from sb3_actor_expert.common.optim import make_optimizer
from sb3_actor_expert.common.saving.defaults import takes_saved_defaults
from sb3_actor_expert.common.scaled_policy import ScaledPolicy
from sb3_actor_expert.common.types import ConstraintFunction, Projection

#: Four pixels of 84, as in DrQ
DEFAULT_SHIFT = 0.05
#: Any other extractor may expect images as they are
OWN_ENCODERS = (ImageEncoder, DictEncoder)


def encodes_images(extractor_class: type[BaseFeaturesExtractor], space: spaces.Space, normalize_images: bool) -> bool:
    return extractor_class is not FlattenExtractor and has_images(space, normalize_images)


class QPolicy(ScaledPolicy):
    """
    Base class of the policies: a critic, its target, and a way to act on them.

    A subclass stores each of its arguments under the argument's name, and then calls this constructor.

    :param observation_space: Observation space
    :param action_space: Action space
    :param lr_schedule: Learning rate schedule (could be constant)
    :param net_arch: Widths of the hidden layers. The default is ``[128, 128]``.
    :param activation_fn: Activation function
    :param features_extractor_class: Features extractor to use. The default depends on the kind of policy, as in SB3.
    :param features_extractor_kwargs: Keyword arguments to pass to the features extractor
    :param normalize_images: Whether to divide images by 255
    :param optimizer_class: The optimizer to use
    :param optimizer_kwargs: Keyword arguments to pass to the optimizer, excluding the learning rate
    :param normalize_observations: Whether to standardize Box observations, and to take the mean off the images of the
        default extractors. By default it does, except for a custom features extractor, which may rely on their units.
    :param normalize_values: Whether to learn values scaled to [-1, 1], so that the reward's units do not matter
    :param random_shift: In training, each image moves at random by up to this share of its side. By default it is 0.05,
        or 0 for ``MlpPolicy``. Pass 0 where the exact position matters.
    """

    default_features_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor
    #: Why the deterministic policy cannot be exported, if it cannot
    not_exportable: ClassVar[str | None] = None
    #: Whether the argmax ranks sampled actions, which lets it handle discrete parts and a constraint
    ranks_samples: ClassVar[bool] = False

    critic: Critic
    critic_target: Critic
    resolved_defaults: dict[str, Any]
    #: How many transitions the weights have learned from. It goes with them into another model.
    n_transitions: th.Tensor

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
        random_shift: float | None = None,
    ):
        super().__init__(
            observation_space,
            action_space,
            features_extractor_class or self.default_features_extractor,
            dict(features_extractor_kwargs or {}),
            normalize_images=check_bool("normalize_images", normalize_images),
            optimizer_class=optimizer_class,
            optimizer_kwargs=dict(optimizer_kwargs or {}),
        )
        if normalize_observations is None:
            normalize_observations = self.features_extractor_class in (FlattenExtractor, CombinedExtractor, *OWN_ENCODERS)
        self.actions = make_actions(action_space)
        if self.actions.n_choices and not self.ranks_samples:
            raise AssertionError(
                f"{type(self).__name__} only supports continuous actions, not {action_space}: use ActorExpert"
            )
        self.constraint: Constraint | None = None
        self.net_arch = [128, 128] if net_arch is None else net_arch
        self.activation_fn = activation_fn
        self.normalize_observations = check_bool("normalize_observations", normalize_observations)
        self.normalize_values = check_bool("normalize_values", normalize_values)
        self.random_shift = check_float(
            "random_shift", DEFAULT_SHIFT * self.encodes_images if random_shift is None else random_shift, high=0.5
        )
        self.register_buffer("n_transitions", th.zeros((), dtype=th.float64))
        self._build(float(lr_schedule(1)))
        self.eval()

    @property
    def device(self) -> th.device:
        return self.n_transitions.device  # SB3's searches the modules for a weight, at each call of `predict`

    @property
    def encodes_images(self) -> bool:
        return encodes_images(self.features_extractor_class, self.observation_space, self.normalize_images)

    @property
    def has_one_encoder(self) -> bool:
        """Whether the critic's features extractor serves every network, the target too."""
        return False

    def _build(self, learning_rate: float) -> None:
        center_images = self.normalize_observations and self.features_extractor_class in OWN_ENCODERS
        self.critic = self.make_critic(
            observation_space=self.observation_space,
            action_space=self.action_space,
            normalizer=ObservationNormalizer(
                self.observation_space, self.normalize_observations, self.normalize_images, center_images
            ),
            features_extractor=self.make_features_extractor(),
            normalize_images=self.normalize_images,
            normalize_values=self.normalize_values,
            net_arch=self._widths("qf"),
            activation_fn=self.activation_fn,
        )
        self.critic_target = self._make_target()
        self.critic.optimizer = self._make_optimizer(self.critic, learning_rate)

    def _make_target(self) -> Critic:
        extractor, target_extractor = self.critic.features_extractor, self._make_target_extractor()
        shared = {id(part): part for part in (self.critic.normalizer, self.observation_space, self.action_space)}
        target = copy.deepcopy(self.critic, shared | {id(extractor): target_extractor})
        for weight in set(target.parameters()) - set(self.critic.parameters()):
            weight.requires_grad_(False)
        return target

    def _make_target_extractor(self) -> BaseFeaturesExtractor:
        extractor = self.critic.features_extractor
        if self.has_one_encoder:
            return extractor
        try:
            return copy.deepcopy(extractor)
        except TypeError, RuntimeError:  # It holds something that cannot be copied, such as a lock. SAC builds its anew.
            target_extractor = self.make_features_extractor()
            target_extractor.load_state_dict(extractor.state_dict())
            return target_extractor

    def augment(self, obs: PyTorchObs) -> PyTorchObs:
        """A batch of encoded observations, varied in ways that should not change their values."""
        return shift_images(obs, self.observation_space, self.random_shift, self.normalize_images)

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        extractor = super().make_features_extractor()
        if any(map(nn.parameter.is_lazy, (*extractor.parameters(), *extractor.buffers()))):
            # Lazy layers get their shapes from a first call, which must come before the target copies them
            example = create_empty_array(self.observation_space, n=1)
            with th.no_grad():
                obs = obs_as_tensor(example, th.device("cpu"))  # type: ignore[arg-type]
                extractor.eval()(preprocess_obs(obs, self.observation_space, self.normalize_images))
        return extractor

    def _widths(self, network: str) -> list[int]:
        return check_widths("net_arch", self.net_arch)

    def _make_optimizer(self, module: nn.Module, learning_rate: float) -> th.optim.Optimizer:
        return make_optimizer(self.optimizer_class, module, learning_rate, self.optimizer_kwargs)

    def set_constraint(self, function: ConstraintFunction | None) -> None:
        if function is not None and not callable(function):
            raise ValueError(f"`constraint` must be a function of the observations and the actions, not {function!r}")
        if function is not None and not self.ranks_samples:
            raise ValueError(
                f"{type(self).__name__} takes no `constraint`, since its argmax cannot follow one: use ActorExpert"
            )
        constraint = None if function is None else Constraint(function, self.observation_space, self.actions)
        self.constraint = constraint and constraint.to(self.device).eval()

    def projection(self, raw_obs: PyTorchObs) -> Projection:
        """What makes scaled actions feasible in these states."""
        return self.actions.clip if self.constraint is None else self.constraint.projection(raw_obs)

    def propose(self, obs: PyTorchObs, deterministic: bool, project: Projection) -> th.Tensor:
        """Scaled actions that have yet to pass the constraint. A search overrides this, to look among feasible ones."""
        return self._predict(obs, deterministic)

    def exploring(self) -> AbstractContextManager[None]:
        """The context in which the actions of training are chosen."""
        return nullcontext()

    def propose_with(self, obs: PyTorchObs, shares: th.Tensor, noise: th.Tensor, project: Projection) -> th.Tensor:
        """Exploratory proposals. A policy may take its random numbers from those of :class:`HeldDraws`."""
        return self.propose(obs, False, project)

    def act(self, obs: PyTorchObs, raw_obs: PyTorchObs, deterministic: bool) -> Any:
        if self.constraint is None:
            return super().act(obs, raw_obs, deterministic)
        return self.constraint.apply_checked(raw_obs, self.propose(obs, deterministic, self.projection(raw_obs)))

    def trained_networks(self) -> dict[str, ObservationModel]:
        """The networks that have an optimizer, by the name of their attribute."""
        return {"critic": self.critic}

    @abstractmethod
    def make_critic(self, **kwargs: Any) -> Critic:
        """Build the algorithm's Q from the arguments that every critic takes."""

    @abstractmethod
    def bootstrap_actions(self, next_obs: PyTorchObs, target_features: th.Tensor, project: Projection) -> th.Tensor:
        """The max actions of the TD target, given the encoded next observations and the target critic's features of them."""

    def check_batch_size(self, batch_size: int) -> None:
        """Refuse a batch whose candidate actions would not fit in memory."""

    def forward(self, obs: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        project = self.projection(obs)
        return project(self.propose(obs, deterministic, project))

    def train(self, mode: bool = True) -> QPolicy:
        super().train(mode)
        self.critic_target.eval()
        return self

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = [name for name in argument_names(type(self)) if name != "lr_schedule"]
        return {name: getattr(self, name) for name in names} | {"lr_schedule": self._dummy_schedule}


class GreedyPolicy(QPolicy):
    """
    Base class of the policies that have no Actor: they find the argmax from the critic alone.

    :param exploration_std: Standard deviation of the Gaussian noise on stochastic actions, which are scaled to [-1, 1]
    """

    @takes_saved_defaults
    def __init__(self, *args: Any, exploration_std: float = 0.2, **kwargs: Any):
        self.exploration_std = check_float("exploration_std", exploration_std)
        super().__init__(*args, **kwargs)

    @abstractmethod
    def argmax(self, critic: Any, features: th.Tensor) -> th.Tensor:
        """The best action (states, action dimensions) by ``critic``, which is the online or the target one."""

    def explore(self, features: th.Tensor) -> th.Tensor:
        """The algorithm's own exploratory action, to which the Gaussian noise is added."""
        return self.argmax(self.critic, features)

    def bootstrap_actions(self, next_obs: PyTorchObs, target_features: th.Tensor, project: Projection) -> th.Tensor:
        return self.argmax(self.critic_target, target_features)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        features = self.critic.features(observation)
        if deterministic:
            return self.argmax(self.critic, features)
        return self.actions.perturb(self.explore(features), self.exploration_std)
