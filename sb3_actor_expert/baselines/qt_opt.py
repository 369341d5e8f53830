from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_actor_expert.common.actions.search import select_elites
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_candidates_fit, check_int
from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.expert import Expert
from sb3_actor_expert.common.policies import GreedyPolicy
from sb3_actor_expert.common.saving.defaults import takes_saved_defaults
from sb3_actor_expert.common.types import Projection, QFunction


def cross_entropy_search(
    q: QFunction, actions: Actions, project: Projection, noise: th.Tensor, n_states: int, n_elites: int
) -> tuple[th.Tensor, th.Tensor]:
    """
    Maximize ``q`` in every state at once. The first round is uniform, and each later one follows the last one's elites.

    :param noise: Standard normal draws (rounds, samples, 1 or states, action dimensions)
    :return: The last round's elites, best first, and their values
    """
    shares = (th.erf(noise / 2**0.5).expand(-1, -1, n_states, -1) + 1) / 2
    samples = project(actions.from_shares(shares[0]))
    values, elites = select_elites(q(samples), samples, n_elites)
    for draws, round_shares in zip(noise[1:], shares[1:], strict=True):
        samples = elites.mean(dim=0) + elites.std(dim=0, correction=0) * draws
        if actions.n_choices:  # Each choice is that of a random elite
            donors = (round_shares * n_elites).long().clamp(max=n_elites - 1)
            samples = th.cat([samples[..., : actions.n_continuous], elites.gather(0, donors)[..., actions.n_continuous :]], 2)
        samples = project(samples)
        values, elites = select_elites(q(samples), samples, n_elites)
    return elites, values


class QTOptPolicy(GreedyPolicy):
    """
    It takes the arguments of :class:`GreedyPolicy`, and these:

    :param n_rounds: Rounds of each search
    :param n_samples: Actions tried in each round
    :param n_elites: How many of them the next round's Gaussian is fitted to
    :param n_critics: Number of Q networks. Their minimum is the value.
    :param n_bins: Number of bins of the categorical loss, or None for the squared loss
    :param batch_norm: Whether hidden layers have batch norm and weight rows of unit length
    """

    ranks_samples = True

    critic: Expert
    fixed_noise: th.Tensor

    @takes_saved_defaults
    def __init__(
        self,
        *args: Any,
        n_rounds: int = 2,
        n_samples: int = 24,
        n_elites: int = 4,
        n_critics: int = 1,
        n_bins: int | None = 51,
        batch_norm: bool = True,
        **kwargs: Any,
    ):
        self.n_rounds = check_int("n_rounds", n_rounds)
        self.n_elites = check_int("n_elites", n_elites)
        self.n_samples = check_int("n_samples", n_samples, low=self.n_elites + 1)
        self.n_critics = n_critics
        self.n_bins = n_bins
        self.batch_norm = batch_norm
        super().__init__(*args, **kwargs)
        self.check_batch_size(1)
        # Deterministic actions always search with these draws, so they repeat and leave the global generator alone
        self.register_buffer("fixed_noise", th.randn(self.n_rounds, self.n_samples, 1, self.critic.action_dim))

    def make_critic(self, **kwargs: Any) -> Expert:
        return Expert(n_critics=self.n_critics, n_bins=self.n_bins, batch_norm=self.batch_norm, **kwargs)

    def check_batch_size(self, batch_size: int) -> None:
        check_candidates_fit("n_samples", self.n_samples, batch_size, self.critic.widest_layer)

    def _search(
        self, critic: Expert, features: th.Tensor, noise: th.Tensor, project: Projection
    ) -> tuple[th.Tensor, th.Tensor]:
        """The best action, and the standard deviation of the elites around it."""
        q = critic.q_function(features)
        elites, values = cross_entropy_search(q, self.actions, project, noise, features.shape[0], self.n_elites)
        # A mean of choices, or of actions on either side of a forbidden region, is no action
        best = elites[0] if self.actions.n_choices or self.constraint is not None else elites.mean(dim=0)
        # NaN values give a NaN action, which is refused, and not an arbitrary one
        return best + 0 * values[0, :, None], elites.std(dim=0, correction=0)

    def argmax(self, critic: Expert, features: th.Tensor) -> th.Tensor:
        return self._search(critic, features, self.fixed_noise, self.actions.clip)[0]

    def propose(self, obs: PyTorchObs, deterministic: bool, project: Projection) -> th.Tensor:
        noise = self.fixed_noise if deterministic else th.randn_like(self.fixed_noise)
        best, std = self._search(self.critic, self.critic.features(obs), noise, project)
        if deterministic:
            return best
        noisy = self.actions.perturb(best + self.actions.noise(best, std), self.exploration_std)
        return self.actions.redraw_choices(noisy, self.exploration_std)

    def _predict(self, observation: PyTorchObs, deterministic: bool = False) -> th.Tensor:
        return self.propose(observation, deterministic, self.actions.clip)

    def bootstrap_actions(self, next_obs: PyTorchObs, target_features: th.Tensor, project: Projection) -> th.Tensor:
        # As in double Q-learning, the online network chooses the action that the target network values
        return self._search(self.critic, self.critic.features_extractor(next_obs), th.randn_like(self.fixed_noise), project)[0]


MlpPolicy = QTOptPolicy


class CnnPolicy(QTOptPolicy):
    default_features_extractor = ImageEncoder


class MultiInputPolicy(QTOptPolicy):
    default_features_extractor = DictEncoder


class QTOpt(ContinuousQLearning):
    """
    QT-Opt: Q is the Expert's unconstrained network, and each argmax is a search by the cross-entropy method.

    Paper: https://arxiv.org/abs/1806.10293
    """

    name = "QTOpt"
    policy_aliases: ClassVar = {"MlpPolicy": MlpPolicy, "CnnPolicy": CnnPolicy, "MultiInputPolicy": MultiInputPolicy}
