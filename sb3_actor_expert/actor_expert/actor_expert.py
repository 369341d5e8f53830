from typing import Any, ClassVar, Literal

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_actor_expert.actor_expert.actor import Actor
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy, CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_actor_expert.actor_expert.update import ActorExpertUpdate
from sb3_actor_expert.common.actions.search import count_elites
from sb3_actor_expert.common.algorithm import ContinuousQLearning
from sb3_actor_expert.common.arguments import check_bool, check_candidates_fit, check_float, check_int, check_rate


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
    :param normalize_ascent: Whether the step follows the gradient divided by its root mean square, or the plain gradient
    :param one_component_per_peak: Whether an elite trains only the component that already holds its peak of Q, which keeps
        the max action steady. Otherwise the components compete for every elite, as in the paper.
    :param smoothing: Where a state is being held, the cost to a candidate of its squared distance from the next
        action, relative to the mean slope of Q. It keeps a controller from ringing where Q does not mind.
    """

    name = "ActorExpert"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    update_class = ActorExpertUpdate

    policy: ActorExpertPolicy
    actor: Actor

    def __init__(
        self,
        policy: str | type[ActorExpertPolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int = 1_000_000,
        learning_starts: int = 100,
        batch_size: int = 112,
        tau: float = 0.02,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 1,
        gradient_steps: int | None = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        *,
        qf_learning_rate: float | Schedule | None = None,
        n_candidates: int = 4,
        n_uniform_candidates: int = 1,
        elite_fraction: float = 0.5,
        actor_batch_size: int = 24,
        ascent_steps: int = 1,
        ascent_step_size: float = 0.12,
        normalize_ascent: bool = True,
        one_component_per_peak: bool = True,
        smoothing: float = 1.0,
        target_policy_noise: float = 0.1,
        pessimism: float | None = None,
        uniform_steps: int | None = None,
        compile: bool | Literal["auto"] = "auto",
        target_update_interval: int = 1,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        use_sde_at_warmup: bool = False,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        self.qf_learning_rate = qf_learning_rate
        self.n_candidates = n_candidates
        self.n_uniform_candidates = n_uniform_candidates
        self.elite_fraction = elite_fraction
        self.actor_batch_size = actor_batch_size
        self.ascent_steps = ascent_steps
        self.ascent_step_size = ascent_step_size
        self.normalize_ascent = normalize_ascent
        self.one_component_per_peak = one_component_per_peak
        self.smoothing = smoothing
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,
            tau=tau,
            gamma=gamma,
            train_freq=train_freq,
            gradient_steps=gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,
            target_policy_noise=target_policy_noise,
            pessimism=pessimism,
            uniform_steps=uniform_steps,
            compile=compile,
            target_update_interval=target_update_interval,
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            use_sde_at_warmup=use_sde_at_warmup,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            _init_setup_model=_init_setup_model,
        )

    @property
    def n_elites(self) -> int:
        return count_elites(self.n_candidates, self.elite_fraction)

    def _learning_rates(self, coverage: float) -> dict[str, float]:
        rates = super()._learning_rates(coverage)
        if self.qf_learning_rate is not None:
            rates["critic"] = self._scheduled(FloatSchedule(self.qf_learning_rate))
        return rates

    def _log_rates(self, rates: dict[str, float]) -> None:
        self.logger.record("train/learning_rate", rates["actor"])
        if self.qf_learning_rate is not None:
            self.logger.record("train/qf_learning_rate", rates["critic"])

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
        self.normalize_ascent = check_bool("normalize_ascent", self.normalize_ascent)
        self.one_component_per_peak = check_bool("one_component_per_peak", self.one_component_per_peak)
        self.smoothing = check_float("smoothing", self.smoothing)
        if self.ascent_steps == 0 and self.n_elites == self.n_candidates:
            raise ValueError(
                "With `ascent_steps=0`, `elite_fraction` must leave out some of `n_candidates`, or the Actor cannot learn"
            )

    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor = self.policy.actor
        width = max(self.policy.critic.widest_layer, self.actor.n_components * self.actor.action_dim)
        check_candidates_fit("n_candidates", self.n_candidates, min(self.actor_batch_size, self.batch_size), width)
