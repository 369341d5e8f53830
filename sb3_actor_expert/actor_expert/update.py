"""The poster's Algorithms 1 to 3."""

from dataclasses import dataclass

import torch as th

from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy
from sb3_actor_expert.actor_expert.steadiness import prefer_steady
from sb3_actor_expert.common.actions.search import ascend, select_elites, share_a_peak
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.algorithm.update import QLearningUpdate
from sb3_actor_expert.common.data.batch import Batch
from sb3_actor_expert.common.networks import row_of_largest
from sb3_actor_expert.common.optim import optimizer_step
from sb3_actor_expert.common.types import Metrics, QFunction, Scalar


@dataclass
class ActorExpertUpdate(QLearningUpdate):
    """:class:`ActorExpert` describes the fields."""

    n_candidates: int
    n_uniform_candidates: int
    n_elites: int
    actor_batch_size: int
    ascent_steps: int
    ascent_step_size: Scalar
    normalize_ascent: bool
    one_component_per_peak: bool
    smoothing: Scalar

    def step(self, policy: ActorExpertPolicy, batch: Batch) -> Metrics:
        """Algorithm 1: Q-learning with the Actor's max action, then a step that makes the elite actions more likely."""
        transitions = self.make_transitions(policy, batch)
        expert_metrics = self.td_step(policy, transitions)

        actor, expert = policy.actor, policy.critic
        obs = batch.first_observations(self.actor_batch_size)
        mixture = actor.mixture(obs)
        with th.no_grad():
            expert.features_extractor.eval()  # Ranking must not see dropout, nor move batch norm statistics
            q = expert.q_function(expert.features_extractor(obs), self.pessimism)
            q = prefer_steady(q, expert, transitions, self.actor_batch_size, self.smoothing)
            elites, elite_values, mean_value = self.find_elites(q, mixture, policy.actions)
            owners = self.find_owners(q, mixture, elites, elite_values)
        loss = -mixture.log_prob(elites, among=owners).mean()
        optimizer_step(actor.optimizer, loss, self.learning_rates["actor"])

        return expert_metrics | {
            "actor_loss": loss,
            "std": row_of_largest(mixture.log_weights, mixture.stds).mean(),
            "max_weight": mixture.log_weights.amax(dim=1).exp().mean(),
            "elite_advantage": (elite_values.mean() - mean_value) * expert.value_scale.center_and_radius[1],
        }

    def find_elites(self, q: QFunction, mixture: GaussianMixture, actions: Actions) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """
        Algorithms 2 and 3: sample candidates, let them climb Q, and keep the best.

        :return: The elites (elites, states, action dimensions), their values, and the mean value of all the candidates
        """
        sampled = actions.project(mixture.sample(self.n_candidates - self.n_uniform_candidates))
        uniform = actions.uniform_candidates(self.n_uniform_candidates, sampled.shape[1], sampled.device)
        candidates = th.cat([sampled, uniform])
        candidates = ascend(q, candidates, actions.project, self.ascent_steps, self.ascent_step_size, self.normalize_ascent)
        values = q(candidates)
        elite_values, elites = select_elites(values, candidates, self.n_elites)
        return elites, elite_values, values.mean()

    def find_owners(self, q: QFunction, mixture: GaussianMixture, elites: th.Tensor, values: th.Tensor) -> th.Tensor | None:
        """
        Which components each elite trains (elites, states, components).

        Left to compete, components would tile one peak, and the max action would jump as they took turns at being heaviest.
        So an elite on the first component's peak trains it alone, and likewise for the heaviest. The rest are open to all.
        """
        n_components = mixture.log_weights.shape[1]
        if not self.one_component_per_peak or n_components == 1:
            return None
        means = th.stack([mixture.means[:, 0], row_of_largest(mixture.log_weights, mixture.means)])
        with_first, with_heaviest = share_a_peak(q, elites, values, means).unsqueeze(3).unbind(dim=1)
        components = th.arange(n_components, device=elites.device)
        is_heaviest = components == mixture.log_weights.max(dim=1, keepdim=True).indices
        return th.where(with_first, components == 0, is_heaviest | ~with_heaviest)
