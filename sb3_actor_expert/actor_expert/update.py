"""The poster's Algorithms 1 to 3."""

from dataclasses import dataclass

import torch as th

from sb3_actor_expert.actor_expert.anchor import anchor_loss
from sb3_actor_expert.actor_expert.averaging import leading_weights
from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy
from sb3_actor_expert.actor_expert.preferences import Preferences
from sb3_actor_expert.common.actions.search import ascend, select_elites, share_a_peak
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.algorithm.update import QLearningUpdate
from sb3_actor_expert.common.critic import Transitions
from sb3_actor_expert.common.data.batch import Batch, first_rows
from sb3_actor_expert.common.networks import row_of_largest
from sb3_actor_expert.common.optim import optimizer_step
from sb3_actor_expert.common.types import Metrics, Projection, QFunction, Scalar

#: How many discrete entries of a sampled candidate are drawn afresh, so that the choices near the Actor's get ranked too
N_REDRAWN = 2.0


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
    caution: Scalar
    focus: Scalar
    #: About how many steps the average of the Actor's weights spans
    average_span: Scalar
    #: The share of the Actor's loss that holds it to the actions in the data, if there is logged data
    anchor: Scalar | None

    def step(self, policy: ActorExpertPolicy, batch: Batch) -> Metrics:
        """Algorithm 1: Q-learning with the Actor's max action, then a step that makes the elite actions more likely."""
        is_learning = self.learning_rates["actor"] > 0  # A rate of zero holds the average still too
        with leading_weights(policy.actor.net, is_learning / self.average_span):
            transitions = self.make_transitions(policy, batch)
            return self.td_step(policy, transitions) | self.actor_step(policy, batch, transitions)

    def actor_step(self, policy: ActorExpertPolicy, batch: Batch, transitions: Transitions) -> Metrics:
        actor, expert, n_states = policy.actor, policy.critic, self.actor_batch_size
        obs, raw_obs = first_rows(batch.observations, n_states), first_rows(batch.raw_observations[0], n_states)
        actor_features, features = policy.actor_step_features(obs, transitions.features[:n_states])
        mixture, project = actor.mixture(actor_features), policy.projection(raw_obs)
        with th.no_grad():
            q = expert.q_function(features, self.pessimism)
            preferences = Preferences.measure(expert, expert.n_critics, transitions, n_states)
            q = preferences.steady(q, self.smoothing)
            if self.anchor is not None:
                q = preferences.tethered(q, transitions.actions[:n_states], self.anchor)

            candidates = self.find_candidates(preferences.small(q, self.caution), mixture, policy.actions, project)
            values = q(feasible := project(candidates))
            elite_values, elites = select_elites(values, candidates, self.n_elites)
            _, feasible_elites = select_elites(values, feasible, self.n_elites)
            owners = self.find_owners(q, mixture, feasible_elites, elite_values, project)
        loss = -(preferences.state_weights(self.focus) * mixture.log_prob(elites, among=owners)).mean()
        if self.anchor is not None:
            loss = loss.lerp(anchor_loss(policy, batch, transitions.features, self.pessimism), self.anchor)
        optimizer_step(actor.optimizer, loss, self.learning_rates["actor"])

        metrics = {
            "actor_loss": loss,
            "max_weight": mixture.log_weights.amax(dim=1).exp().mean(),
            "elite_advantage": (elite_values.mean() - values.mean()) * expert.value_scale.center_and_radius[1],
        }
        if policy.actions.n_continuous:
            metrics["std"] = row_of_largest(mixture.log_weights, mixture.stds).mean()
        return metrics

    def find_candidates(self, q: QFunction, mixture: GaussianMixture, actions: Actions, project: Projection) -> th.Tensor:
        """Algorithms 2 and 3, up to the ranking: sample actions (candidates, states, dimensions), and let them climb Q."""
        sampled = actions.redraw_choices(mixture.sample(self.n_candidates - self.n_uniform_candidates), N_REDRAWN)
        uniform = actions.uniform_candidates(self.n_uniform_candidates, sampled.shape[1], sampled.device)
        candidates = th.cat([sampled, uniform])
        n_steps = self.ascent_steps if actions.n_continuous else 0
        normalize_over = actions.n_continuous if self.normalize_ascent else None
        # Fitted to actions just past a constraint, the Actor can sit on it without having to learn exactly where it is
        climbed = ascend(q, candidates, project, n_steps, self.ascent_step_size, normalize_over)
        return actions.clip(climbed) if n_steps else project(climbed)

    def find_owners(
        self, q: QFunction, mixture: GaussianMixture, elites: th.Tensor, values: th.Tensor, project: Projection
    ) -> th.Tensor | None:
        """
        Which components each elite trains (elites, states, components).

        Left to compete, components would tile one peak, and the max action would jump as they took turns at being heaviest.
        So an elite on the heaviest component's peak trains it alone. The rest are open to all.
        Near logged data all are open: Q cannot show a dip between two controllers where neither has been.
        """
        _, n_components, n_continuous = mixture.means.shape
        if not self.one_component_per_peak or n_components == 1 or n_continuous == 0 or self.anchor is not None:
            return None
        max_actions = project(row_of_largest(mixture.log_weights, mixture.modes)[None])
        is_on_peak = share_a_peak(q, elites, values, max_actions, n_continuous).unsqueeze(2)
        is_heaviest = th.arange(n_components, device=elites.device) == mixture.log_weights.max(dim=1, keepdim=True).indices
        return is_heaviest | ~is_on_peak
