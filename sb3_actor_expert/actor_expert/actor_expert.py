from typing import Any, ClassVar

import torch as th
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, PyTorchObs, Schedule
from stable_baselines3.common.utils import FloatSchedule
from torch.utils import _pytree as pytree

from sb3_actor_expert.actor_expert.actor import Actor
from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy, CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_bool, check_candidates_fit, check_float, check_int, check_rate
from sb3_actor_expert.common.elites import ascend, count_elites, select_elites
from sb3_actor_expert.common.networks import ObservationModel, descend, row_of_largest
from sb3_actor_expert.common.normalization import Scalar
from sb3_actor_expert.common.transitions import Batch


class ActorExpert(ContinuousQLearning):
    """
    Actor-Expert: Q-learning in which a mixture Actor learns the argmax of an unconstrained Expert,
    by the conditional cross-entropy method.

    Paper: https://arxiv.org/abs/1810.09103

    It takes the arguments of :class:`CheckedOffPolicyAlgorithm`, where ``learning_rate`` is the Actor's, and these:

    :param qf_learning_rate: The Expert's learning rate or schedule. By default it is ``learning_rate``.
    :param n_candidates: N, the number of actions tried in each state
    :param n_uniform_candidates: How many of them are uniform, not drawn from the Actor, so that it can still find other peaks
    :param elite_fraction: rho. The Actor is fitted to the best ceil(rho N) candidates.
    :param actor_batch_size: How many states of each batch train the Actor, at most
    :param ascent_steps: Steps of gradient ascent on Q that each candidate takes before the ranking.
        0 is the paper's AE, and more is AE+.
    :param ascent_step_size: Size of each step, for actions scaled to [-1, 1]
    :param action_decay: How strongly each step also shrinks the action, in the directions that leave Q unchanged
    :param normalize_ascent: Whether the step follows the gradient divided by its root mean square, or the plain gradient
    """

    name = "ActorExpert"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    metric_names = (*ContinuousQLearning.metric_names, "actor_loss", "std", "max_weight", "elite_advantage")

    policy: ActorExpertPolicy
    actor: Actor

    def __init__(
        self,
        policy: str | type[ActorExpertPolicy],
        env: GymEnv | str | None,
        *args: Any,
        qf_learning_rate: float | Schedule | None = None,
        n_candidates: int = 4,
        n_uniform_candidates: int = 1,
        elite_fraction: float = 0.5,
        actor_batch_size: int = 24,
        ascent_steps: int = 1,
        ascent_step_size: float = 0.12,
        action_decay: float = 0.6,
        normalize_ascent: bool = True,
        **kwargs: Any,
    ):
        self.qf_learning_rate = qf_learning_rate
        self.n_candidates = n_candidates
        self.n_uniform_candidates = n_uniform_candidates
        self.elite_fraction = elite_fraction
        self.actor_batch_size = actor_batch_size
        self.ascent_steps = ascent_steps
        self.ascent_step_size = ascent_step_size
        self.action_decay = action_decay
        self.normalize_ascent = normalize_ascent
        super().__init__(policy, env, *args, **kwargs)

    def _update(self, batch: Batch, coefficients: dict[str, Scalar]) -> list[th.Tensor]:
        """Algorithm 1: Q-learning with the Actor's max action, then a step that makes the elite actions more likely."""
        expert_metrics = super()._update(batch, coefficients)

        obs = pytree.tree_map(lambda x: x[: self.actor_batch_size], batch.observations)
        mixture = self.actor.distribution(obs)
        self.critic.features_extractor.eval()  # Ranking must not see dropout, nor move batch norm statistics
        elites, advantage = self.find_elites(obs, mixture, coefficients["ascent_step_size"], coefficients["action_decay"])
        loss = -mixture.log_prob(elites).mean()
        descend(self.actor.optimizer, loss, coefficients["actor_rate"])
        self.actor.update_average()

        std = row_of_largest(mixture.log_weights, mixture.stds).mean()
        return [*expert_metrics, loss, std, mixture.log_weights.amax(dim=1).exp().mean(), advantage]

    @th.no_grad()
    def find_elites(
        self, obs: PyTorchObs, mixture: GaussianMixture, step_size: Scalar, decay: Scalar
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        Algorithms 2 and 3: the actions that the Actor is fitted to.

        :return: The elites (elites, states, action dimensions) scaled to [-1, 1],
            and by how much their mean value exceeds that of all the candidates, in the reward's units
        """
        q = self.critic.q_function(self.critic.features(obs))
        candidates = mixture.sample(self.n_candidates - self.n_uniform_candidates)
        uniform = th.rand(self.n_uniform_candidates, *candidates.shape[1:], device=candidates.device) * 2 - 1
        candidates = ascend(q, th.cat([candidates, uniform]), self.ascent_steps, step_size, self.normalize_ascent, decay)
        values = q(candidates)
        elite_values, elites = select_elites(values, candidates, count_elites(self.n_candidates, self.elite_fraction))
        return elites, (elite_values.mean() - values.mean()) * self.critic.value_scale.center_and_radius[1]

    def _coefficients(self) -> dict[str, float]:
        coefficients = super()._coefficients()
        coefficients["actor_rate"] = coefficients["critic_rate"]
        if self.qf_learning_rate is not None:
            coefficients["critic_rate"] = self._current_rate(FloatSchedule(self.qf_learning_rate))
            self.logger.record("train/qf_learning_rate", coefficients["critic_rate"])
        coefficients["ascent_step_size"] = float(self.ascent_step_size)
        coefficients["action_decay"] = float(self.action_decay)
        return coefficients

    def _structure(self) -> tuple[Any, ...]:
        candidates = self.n_candidates, self.n_uniform_candidates, count_elites(self.n_candidates, self.elite_fraction)
        return *candidates, self.actor_batch_size, self.ascent_steps, self.normalize_ascent

    def _trained_networks(self) -> dict[str, ObservationModel]:
        return {"critic": self.critic, "actor": self.actor}

    def _check_arguments(self) -> None:
        super()._check_arguments()
        if self.qf_learning_rate is not None:
            self.qf_learning_rate = check_rate("qf_learning_rate", self.qf_learning_rate)
        self.n_candidates = check_int("n_candidates", self.n_candidates)
        self.n_uniform_candidates = check_int("n_uniform_candidates", self.n_uniform_candidates, low=0)
        if self.n_uniform_candidates >= self.n_candidates:
            raise ValueError(f"`n_candidates` must exceed `n_uniform_candidates`, which is {self.n_uniform_candidates}")
        self.elite_fraction = check_float("elite_fraction", self.elite_fraction, high=1, above=True)
        self.actor_batch_size = check_int("actor_batch_size", self.actor_batch_size)
        self.ascent_steps = check_int("ascent_steps", self.ascent_steps, low=0)
        self.ascent_step_size = check_float("ascent_step_size", self.ascent_step_size)
        self.action_decay = check_float("action_decay", self.action_decay)
        self.normalize_ascent = check_bool("normalize_ascent", self.normalize_ascent)
        if self.ascent_steps == 0 and count_elites(self.n_candidates, self.elite_fraction) == self.n_candidates:
            raise ValueError(
                "With `ascent_steps=0`, `elite_fraction` must leave out some of `n_candidates`, or the Actor cannot learn"
            )

    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor = self.policy.actor
        width = max(self.policy.critic.widest_layer, self.actor.n_components * self.actor.action_dim)
        check_candidates_fit("n_candidates", self.n_candidates, min(self.actor_batch_size, self.batch_size), width)

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", "actor.optimizer", "critic.optimizer"], []
