import gymnasium as gym
import numpy as np


def change_units(env: gym.Env, reward_scale: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> gym.Env:
    """The same task in other units. The zoo's ``Monitor`` sits inside this, and so reports the original returns."""
    space = gym.spaces.Box(-np.inf, np.inf, env.observation_space.shape, np.float64)
    env = gym.wrappers.TransformObservation(env, lambda obs: scale * obs.astype(np.float64) + shift, space)
    return gym.wrappers.TransformReward(env, lambda reward: reward_scale * float(reward))
