import sys

from stable_baselines3.common.callbacks import BaseCallback


class UniformExploration(BaseCallback):
    """Keeps the warm-up's uniform actions for the whole run, so that every method learns from the same data."""

    def _on_training_start(self) -> None:
        sample_action = self.model._sample_action
        self.model._sample_action = lambda learning_starts, noise, n_envs: sample_action(sys.maxsize, None, n_envs)

    def _on_step(self) -> bool:
        return True
