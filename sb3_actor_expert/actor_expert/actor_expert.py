import copy
import math
from typing import Any, ClassVar, Literal, cast

import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_actor_expert.actor_expert.actor import Actor
from sb3_actor_expert.actor_expert.effort import Effort, preset_of
from sb3_actor_expert.actor_expert.policies import ActorExpertPolicy, CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_actor_expert.actor_expert.update import ActorExpertUpdate
from sb3_actor_expert.common.actions.hybrid import make_actions
from sb3_actor_expert.common.actions.search import count_elites
from sb3_actor_expert.common.algorithm.offline import OfflineLearning
from sb3_actor_expert.common.arguments import check_bool, check_candidates_fit, check_float, check_int, check_rate
from sb3_actor_expert.common.policies import encodes_images
from sb3_actor_expert.common.types import ConstraintFunction


class ActorExpert(OfflineLearning):
    """
    Actor-Expert: Q-learning in which a mixture Actor learns the argmax of an unconstrained Expert,
    by the conditional cross-entropy method.

    Paper: https://arxiv.org/abs/1810.09103

    It takes the arguments of :class:`CheckedOffPolicyAlgorithm`, where ``learning_rate`` is the Actor's, and these:

    :param effort: How much computing each step gets: ``"low"`` for a cheap simulator, ``"high"`` where steps are costly.
        It only picks the defaults of ``net_arch``, ``batch_size``, ``actor_batch_size`` and ``train_freq``.
    :param n_steps: When above 1, use n-step returns. By default it is 1, or 3 for one image in the default buffer.
    :param qf_learning_rate: The Expert's learning rate or schedule. By default it is ``learning_rate``.
    :param n_candidates: N, the number of actions tried in each state. By default it is 4, or 12 with discrete parts.
    :param n_uniform_candidates: How many of them are uniform, not drawn from the Actor, so that it can still find other peaks
    :param elite_fraction: rho. The Actor is fitted to the best ceil(rho N) candidates. By default it is
        1/2, or 1/6 with discrete parts.
    :param actor_batch_size: How many states of each batch train the Actor, at most
    :param ascent_steps: Steps of gradient ascent on Q that each candidate takes before the ranking.
        0 is the paper's AE, and more is AE+.
    :param ascent_step_size: Size of each step, for actions scaled to [-1, 1]
    :param normalize_ascent: Whether the step follows the gradient divided by its root mean square, or the plain gradient
    :param one_component_per_peak: Whether an elite trains only the component that already holds its peak of Q, which keeps
        the max action steady. Otherwise the components compete for every elite, as in the paper.
    :param smoothing: Where a state is being held, the cost to a candidate of its squared distance from the next
        action, relative to the mean slope of Q. It keeps a controller from ringing where Q does not mind.
    :param caution: Ascent's pull towards the centre of the Box, relative to the Experts' disagreement on Q's slope.
        By default it rises from 0 with four continuous dimensions to 2 with eight.
    :param focus: From 0, where all states count alike for the Actor, to 1, where each counts as much as Q is steep in it
    :param averaging: ``predict`` uses a running average of the Actor's weights, over this many times the square root
        of the updates so far. With 0 it uses the latest ones, as training does. By default it is 4,
        or 0 if the features extractor learns.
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
        buffer_size: int | None = None,
        learning_starts: int = 100,
        batch_size: int | None = None,
        tau: float = 0.02,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        action_noise: ActionNoise | None = None,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int | None = None,
        *,
        effort: Effort = "medium",
        constraint: ConstraintFunction | None = None,
        qf_learning_rate: float | Schedule | None = None,
        n_candidates: int | None = None,
        n_uniform_candidates: int = 1,
        elite_fraction: float | None = None,
        actor_batch_size: int | None = None,
        ascent_steps: int = 1,
        ascent_step_size: float = 0.12,
        normalize_ascent: bool = True,
        one_component_per_peak: bool = True,
        smoothing: float = 1.0,
        caution: float | None = None,
        focus: float = 1.0,
        averaging: float | None = None,
        target_policy_noise: float = 0.1,
        pessimism: float | None = None,
        uniform_steps: int | None = None,
        max_hold: int = 100,
        recency: float | None = None,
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
        preset = preset_of(effort)
        self.effort = effort
        self._policy_defaults = {"net_arch": copy.deepcopy(preset.net_arch)}
        self.qf_learning_rate = qf_learning_rate
        self.n_candidates: int = n_candidates  # type: ignore[assignment]
        self.n_uniform_candidates = n_uniform_candidates
        self.elite_fraction: float = elite_fraction  # type: ignore[assignment]
        self.actor_batch_size = preset.actor_batch_size if actor_batch_size is None else actor_batch_size
        self.ascent_steps = ascent_steps
        self.ascent_step_size = ascent_step_size
        self.normalize_ascent = normalize_ascent
        self.one_component_per_peak = one_component_per_peak
        self.smoothing = smoothing
        self.caution: float = caution  # type: ignore[assignment]
        self.focus = focus
        self.averaging: float = averaging  # type: ignore[assignment]
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            buffer_size=buffer_size,
            learning_starts=learning_starts,
            batch_size=batch_size,  # type: ignore[arg-type]
            tau=tau,
            gamma=gamma,
            train_freq=preset.train_freq if train_freq is None else train_freq,
            gradient_steps=gradient_steps,
            action_noise=action_noise,
            replay_buffer_class=replay_buffer_class,
            replay_buffer_kwargs=replay_buffer_kwargs,
            optimize_memory_usage=optimize_memory_usage,
            n_steps=n_steps,  # type: ignore[arg-type]
            target_policy_noise=target_policy_noise,
            pessimism=pessimism,
            uniform_steps=uniform_steps,
            max_hold=max_hold,
            recency=recency,
            constraint=constraint,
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

    def make_update(self, **fields: Any) -> ActorExpertUpdate:
        span = 1 + self.averaging * math.sqrt(self._age())
        return cast(ActorExpertUpdate, super().make_update(anchor=self._anchor() or None, average_span=span, **fields))

    def _learning_rates(self, coverage: float) -> dict[str, float]:
        rates = super()._learning_rates(coverage)
        if self.qf_learning_rate is not None:
            rates["critic"] = self._scheduled(FloatSchedule(self.qf_learning_rate))
        return rates

    def _log_rates(self, rates: dict[str, float]) -> None:
        self.logger.record("train/learning_rate", rates["actor"])
        if self.qf_learning_rate is not None:
            self.logger.record("train/qf_learning_rate", rates["critic"])

    def _resolve_defaults(self) -> None:
        """Fill in the arguments whose defaults follow the spaces."""
        actions, preset = make_actions(self.action_space), preset_of(self.effort)
        normalize_images = self.policy_kwargs.get("normalize_images", True)
        sees_images = encodes_images(self._extractor_class(), self.observation_space, normalize_images)
        has_plain_buffer = self.replay_buffer_class is None and not self.optimize_memory_usage
        defaults = {
            "batch_size": preset.image_batch_size if sees_images else preset.batch_size,
            # An encoder starts from nothing, and one step's reward tells it too little. SB3 has no n-step buffer for a Dict.
            "n_steps": 3 if sees_images and has_plain_buffer and isinstance(self.observation_space, spaces.Box) else 1,
            # Ascent does not move a discrete choice, so ranking has to do that work too
            "n_candidates": 12 if actions.n_choices else 4,
            "elite_fraction": 1 / 6 if actions.n_choices else 0.5,
            # With few dimensions the Experts soon learn the slopes, and a pull would only cost precision
            "caution": min(max((actions.n_continuous - 4) / 2, 0), 2),
        }
        vars(self).update({name: value for name, value in defaults.items() if getattr(self, name) is None})

    def _check_arguments(self) -> None:
        self._resolve_defaults()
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
        self.caution = check_float("caution", self.caution)
        self.focus = check_float("focus", self.focus, high=1)
        if self.ascent_steps == 0 and self.n_elites == self.n_candidates:
            raise ValueError(
                "With `ascent_steps=0`, `elite_fraction` must leave out some of `n_candidates`, or the Actor cannot learn"
            )

    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor = self.policy.actor
        if self.averaging is None:
            # The extractor is not averaged, and older weights would not fit its latest features
            self.averaging = 0 if any(weight.requires_grad for weight in self.actor.features_extractor.parameters()) else 4
        self.averaging = check_float("averaging", self.averaging)
        width = max(self.policy.critic.widest_layer, self.actor.n_components * self.actor.action_dim)
        check_candidates_fit("n_candidates", self.n_candidates, min(self.actor_batch_size, self.batch_size), width)
