import math

from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_actor_expert.common.algorithm.replay import Replay
from sb3_actor_expert.common.arguments import check_rate
from sb3_actor_expert.common.data.buffers import count_transitions

#: The default learning rate falls as one over the square root of the updates after this many, by at most this factor
FULL_RATE_UPDATES, MAX_RATE_DECAY = 20_000, 8
#: Over this last share of a run, it falls further to this share of itself
WIND_DOWN_SHARE, LAST_RATE = 0.3, 0.1
#: A shorter run is likely one of many in a loop, and keeps its rate
SHORTEST_WOUND_DOWN = 5_000
#: By default, several environments get one update for each transition until the model has had this many
FULL_UPDATE_TRANSITIONS = 20_000
#: A buffer stands for what a model has met once it holds this many transitions, or this many episodes
ENOUGH_TRANSITIONS, ENOUGH_EPISODES = 20_000, 200


class Schedules(Replay):
    """The settings that change as a model gains experience."""

    #: The value of ``num_timesteps`` at the start of the run, which may have been resumed since
    _first_step = 0

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = FloatSchedule(self._default_rate if self.learning_rate is None else self.learning_rate)
        self._schedule_built_from, self._built_schedule = self.learning_rate, self.lr_schedule

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_schedule_built_from", "_built_schedule"]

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
            rate *= coverage / min(math.sqrt(max(self._age() / FULL_RATE_UPDATES, 1)), MAX_RATE_DECAY)
            rate *= self._wind_down()
        return dict.fromkeys(self.policy.trained_networks(), rate)

    def _age(self) -> float:
        """In updates. Those on data that is gone do not count, so a model with a new buffer adapts like a young one."""
        return self._n_updates * self._share_in_buffer(self._n_transitions)

    def _wind_down(self) -> float:
        """A rate that is high enough to learn fast keeps the weights jittering, so it falls as a run nears its end."""
        length = self._total_timesteps - self._first_step
        if not SHORTEST_WOUND_DOWN <= length < math.inf:
            return 1.0
        share_left = max(self._total_timesteps - self.num_timesteps, 0) / length
        return min(LAST_RATE + (1 - LAST_RATE) * share_left / WIND_DOWN_SHARE, 1.0)

    def _share_in_buffer(self, n_transitions: int) -> float:
        """How many of so many transitions the buffer holds, as a share of those that would fit."""
        buffer = self.replay_buffer
        if buffer is None:
            return 1.0
        capacity = buffer.buffer_size * buffer.n_envs + count_transitions(self.logged_buffer)
        return min(self._count_stored() / max(min(n_transitions, capacity), 1), 1.0)

    def _coverage(self) -> float:
        """
        How well the buffer stands for what the model has met, from 0 to 1.

        It is 1 unless a trained model has lost its buffer. Its first few episodes then cover a sliver of the states,
        and learning from them at full speed would wipe out the rest.
        """
        share = self._share_in_buffer(min(self._n_transitions, ENOUGH_TRANSITIONS))
        if share == 1 or self._is_offline:
            return 1.0
        n_episodes = sum(float(buffer.dones[: buffer.size()].sum()) for buffer in self._buffers())
        return min(max(share, n_episodes / ENOUGH_EPISODES), 1.0)

    def _gradient_steps(self, n_collected: int) -> int:
        """How many updates follow a rollout of ``n_collected`` transitions."""
        if self.gradient_steps is not None:
            return n_collected if self.gradient_steps < 0 else self.gradient_steps
        # A short run learns as much from a step as with one environment, and a long one gains speed
        share = min(FULL_UPDATE_TRANSITIONS / max(self._n_transitions - self._n_logged, 1), 1)
        return round(max(share * self.n_envs, math.sqrt(self.n_envs)))
