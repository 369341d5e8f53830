"""Tasks whose action values have several peaks. Importing the package registers the bandits with Gymnasium."""

import gymnasium as gym

from sb3_actor_expert.envs.bimodal_bandit import BimodalBandit
from sb3_actor_expert.envs.moving_peaks import MovingPeaksBandit
from sb3_actor_expert.envs.restricted_actions import RestrictedActions

gym.register("BimodalBandit-v0", entry_point="sb3_actor_expert.envs:BimodalBandit")
gym.register("MovingPeaksBandit-v0", entry_point="sb3_actor_expert.envs:MovingPeaksBandit")

__all__ = ["BimodalBandit", "MovingPeaksBandit", "RestrictedActions"]
