import math
from typing import Any

from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_actor_expert.common.arguments import check_rate
from sb3_actor_expert.common.base import CheckedOffPolicyAlgorithm
from sb3_actor_expert.common.data.buffers import count_transitions

#: The default learning rate falls as one over the square root of the updates after this many, by at most this factor
FULL_RATE_UPDATES, MAX_RATE_DECAY = 20_000, 8
#: By default, several environments get one update for each transition until the model has had this many
FULL_UPDATE_TRANSITIONS = 20_000
#: A buffer stands for what a model has met once it holds this many transitions, or this many episodes
ENOUGH_TRANSITIONS, ENOUGH_EPISODES = 20_000, 200


class Schedules(CheckedOffPolicyAlgorithm):
    """The settings that change as a model gains experience."""

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(self._default_rate if self.learning_rate is None else self.learning_rate)
        self._schedule_built_from, self._built_schedule = self.learning_rate, self.lr_schedule

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_schedule_built_from", "_built_schedule"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        # Weights and transitions may have been loaded since the last call
        self._n_transitions = max(self._n_transitions, int(self.policy.n_transitions), count_transitions(self.replay_buffer))
        return super()._setup_learn(*args, **kwargs)

    def _scheduled(self, schedule: Schedule) -> float:
        # The last rollout can overshoot the budget, where a linear schedule would turn negative
        return float(schedule(max(self._current_progress_remaining, 0.0)))

    def _learning_rates(self, coverage: float) -> dict[str, float]:
        # Users assign `learning_rate`, or `lr_schedule`, or both
        if self.learning_rate is not self._schedule_built_from and self.lr_schedule is self._built_schedule:
            self.learning_rate = None if self.learning_rate is None else check_rate("learning_rate", self.learning_rate)
            self._setup_lr_schedule()
        rate = self._scheduled(self.lr_schedule)
        if self.learning_rate is None and self.lr_schedule is self._built_schedule:
            # Updates on data that is gone do not count, so the rate recovers with a new buffer
            age = self._n_updates * self._share_in_buffer(self._n_transitions)
            rate *= coverage / min(math.sqrt(max(age / FULL_RATE_UPDATES, 1)), MAX_RATE_DECAY)
        return dict.fromkeys(self.policy.trained_networks(), rate)

    def _share_in_buffer(self, n_transitions: int) -> float:
        """How many of so many transitions the buffer holds, as a share of those that would fit."""
        buffer = self.replay_buffer
        if buffer is None:
            return 1.0
        return min(count_transitions(buffer) / max(min(n_transitions, buffer.buffer_size * buffer.n_envs), 1), 1.0)

    def _coverage(self) -> float:
        """
        How well the buffer stands for what the model has met, from 0 to 1.

        It is 1 unless a trained model has lost its buffer. Its first few episodes then cover a sliver of the states,
        and learning from them at full speed would wipe out the rest.
        """
        share = self._share_in_buffer(min(self._n_transitions, ENOUGH_TRANSITIONS))
        if share == 1:
            return 1.0
        assert self.replay_buffer is not None
        n_episodes = float(self.replay_buffer.dones[: self.replay_buffer.size()].sum())
        return min(max(share, n_episodes / ENOUGH_EPISODES), 1.0)

    def _gradient_steps(self, n_collected: int) -> int:
        """How many updates follow a rollout of ``n_collected`` transitions."""
        if self.gradient_steps is not None:
            return n_collected if self.gradient_steps < 0 else self.gradient_steps
        # A short run learns as much from a step as with one environment, and a long one gains speed
        share = min(FULL_UPDATE_TRANSITIONS / max(self._n_transitions, 1), 1)
        return round(max(share * self.n_envs, math.sqrt(self.n_envs)))
