import sys

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback


class UniformExploration(BaseCallback):
    """
    Gives any off-policy algorithm uniform actions after its warm-up, so that methods are compared on the same exploration.

    :param uniform_steps: Their chance falls from 1 to 0 over this many steps, as it does for ours. By default it stays 1.
    """

    def __init__(self, uniform_steps: int | None = None):
        super().__init__()
        self.uniform_steps = uniform_steps

    def _on_training_start(self) -> None:
        sample_action = self.model._sample_action

        def mix_in_uniform(learning_starts: int, noise: object, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
            if self.uniform_steps is None or np.random.uniform(0, self.uniform_steps) > self.model.num_timesteps:
                return sample_action(sys.maxsize, None, n_envs)
            return sample_action(learning_starts, noise, n_envs)

        self.model._sample_action = mix_in_uniform

    def _on_step(self) -> bool:
        return True
