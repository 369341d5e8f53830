from collections.abc import Sequence

import torch as th
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit

from sb3_actor_expert.common.algorithm.schedules import Schedules
from sb3_actor_expert.common.compilation.executor import Executor, Mode
from sb3_actor_expert.common.compilation.graph import COMPILED_DEVICES, Function

#: With ``compile="auto"``, the number of updates that repays compiling
AUTO_COMPILE_UPDATES = 5_000


class Execution(Schedules):
    """Decides whether the model's functions are compiled."""

    #: How many runs like this one will share its compiled code, as the trials of a search do
    _n_sharing_runs = 1.0

    def _setup_model(self) -> None:
        super()._setup_model()
        self._executor = Executor(verbose=self.verbose >= 1)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_executor", "_n_sharing_runs"]

    def _execute(self, function: Function, args: tuple, optimizers: Sequence[th.optim.Optimizer] = ()) -> dict[str, th.Tensor]:
        """``function(self.policy, *args)``, in evaluation mode."""
        self.policy.set_training_mode(False)
        return self._executor.call(function, args, self.policy, optimizers, self.device, self._compile_mode())

    def _compile_mode(self) -> Mode:
        if self.compile != "auto":
            return Mode.REQUIRE if self.compile else Mode.EAGER
        repays = (self._n_updates + self._planned_updates()) * self._n_sharing_runs >= AUTO_COMPILE_UPDATES
        return Mode.TRY if repays and self.device.type in COMPILED_DEVICES else Mode.EAGER

    def _planned_updates(self) -> float:
        assert isinstance(self.train_freq, TrainFreq)
        steps_left = max(self._total_timesteps - self.num_timesteps, 0)
        if self._is_offline:
            return steps_left
        if self.train_freq.unit == TrainFrequencyUnit.EPISODE:
            return steps_left if self.gradient_steps == -1 else 0  # The length of episodes is unknown
        n_collected = self.train_freq.frequency * self.n_envs
        return steps_left * self._gradient_steps(n_collected) / n_collected
