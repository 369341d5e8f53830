"""The poster's Algorithms 1 to 3."""

from dataclasses import dataclass

import torch as th

from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy
from sb3_actor_expert.common.actions.search import ascend, select_elites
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
    action_decay: Scalar
    normalize_ascent: bool

    def step(self, policy: ActorExpertPolicy, batch: Batch) -> Metrics:
        """Algorithm 1: Q-learning with the Actor's max action, then a step that makes the elite actions more likely."""
        expert_metrics = super().step(policy, batch)

        actor, expert = policy.actor, policy.critic
        obs = batch.first_observations(self.actor_batch_size)
        mixture = actor.mixture(obs)
        with th.no_grad():
            expert.features_extractor.eval()  # Ranking must not see dropout, nor move batch norm statistics
            elites, advantage = self.find_elites(expert.q_function(expert.features_extractor(obs)), mixture, policy.actions)
        loss = -mixture.log_prob(elites).mean()
        optimizer_step(actor.optimizer, loss, self.learning_rates["actor"])
        actor.update_average()

        return expert_metrics | {
            "actor_loss": loss,
            "std": row_of_largest(mixture.log_weights, mixture.stds).mean(),
            "max_weight": mixture.log_weights.amax(dim=1).exp().mean(),
            "elite_advantage": advantage * expert.value_scale.center_and_radius[1],
        }

    def find_elites(self, q: QFunction, mixture: GaussianMixture, actions: Actions) -> tuple[th.Tensor, th.Tensor]:
        """
        Algorithms 2 and 3: sample candidates, let them climb Q, and keep the best.

        :return: The elites (elites, states, action dimensions), and by how much their mean value exceeds the candidates'
        """
        sampled = actions.project(mixture.sample(self.n_candidates - self.n_uniform_candidates))
        uniform = actions.uniform_candidates(self.n_uniform_candidates, sampled.shape[1], sampled.device)
        candidates = th.cat([sampled, uniform])
        candidates = ascend(
            q, candidates, actions.project, self.ascent_steps, self.ascent_step_size, self.normalize_ascent, self.action_decay
        )
        values = q(candidates)
        elite_values, elites = select_elites(values, candidates, self.n_elites)
        return elites, elite_values.mean() - values.mean()
