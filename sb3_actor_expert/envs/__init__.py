"""Tasks whose action values have several peaks. Importing the package registers them with Gymnasium."""

import gymnasium as gym

from sb3_actor_expert.envs.bimodal_bandit import BimodalBandit

gym.register("BimodalBandit-v0", entry_point="sb3_actor_expert.envs:BimodalBandit")

__all__ = ["BimodalBandit"]
