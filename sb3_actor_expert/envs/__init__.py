"""Tasks that show what Actor-Expert can do. Importing the package registers them with Gymnasium."""

import gymnasium as gym

from sb3_actor_expert.envs.bimodal_bandit import BimodalBandit
from sb3_actor_expert.envs.gantry import Gantry, limit_acceleration
from sb3_actor_expert.envs.moving_peaks import MovingPeaksBandit
from sb3_actor_expert.envs.positioning_stage import PositioningStage
from sb3_actor_expert.envs.restricted_actions import RestrictedActions
from sb3_actor_expert.envs.spaces_only import SpacesOnly
from sb3_actor_expert.envs.upwind import Upwind

for _task in (BimodalBandit, Gantry, MovingPeaksBandit, PositioningStage, Upwind):
    gym.register(f"{_task.__name__}-v0", entry_point=f"{__name__}:{_task.__name__}")

__all__ = [
    "BimodalBandit",
    "Gantry",
    "MovingPeaksBandit",
    "PositioningStage",
    "RestrictedActions",
    "SpacesOnly",
    "Upwind",
    "limit_acceleration",
]
