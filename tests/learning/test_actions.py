"""What is learned with discrete parts, and under a constraint."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_actor_expert import ActorExpert, QTOpt
from tests.helpers import UNIT_BOX, small

STATES = np.linspace(-0.9, 0.9, 40, dtype=np.float32)[:, None]


class Bandit(gym.Env):
    observation_space = UNIT_BOX

    def __init__(self, action_space, reward):
        self.action_space, self.reward = action_space, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.reward(self.obs[0], action)), True, False, {}

    def learned_reward(self, n_steps, algorithm=ActorExpert, **kwargs):
        model = small(algorithm, self, batch_size=64, policy_kwargs={"net_arch": [32, 32]}, learning_rate=3e-3, **kwargs)
        actions, _ = model.learn(n_steps).predict(STATES, deterministic=True)
        return np.mean([self.reward(state[0], action) for state, action in zip(STATES, actions, strict=True)])


@pytest.mark.parametrize("algorithm", [ActorExpert, QTOpt])
def test_the_knob_follows_the_switch(algorithm):
    def reward(state, action):
        """The first gear is best in one half of the states, and the last in the other. Each has its own best knob."""
        gear = action["gear"] - 1
        return [state > 0, 0.3, state <= 0][gear] - abs(action["knob"][0] - [-0.6, 0, 0.6][gear])

    env = Bandit(spaces.Dict(gear=spaces.Discrete(3, start=1), knob=UNIT_BOX), reward)
    assert env.learned_reward(900, algorithm) > 0.8  # Ignoring the state gives at most 0.5


def test_twenty_switches():
    wanted = np.random.default_rng(0).integers(2, size=20)
    assert Bandit(spaces.MultiBinary(20), lambda _, action: np.mean(action == wanted)).learned_reward(700) > 0.95


@pytest.mark.parametrize("algorithm", [ActorExpert, QTOpt])
def test_the_better_side_of_a_forbidden_band_is_found(algorithm):
    def outside_band(_, actions):
        return actions.where(actions.abs() >= 0.5, th.where(actions < 0, -0.5, 0.5))

    env = Bandit(UNIT_BOX, lambda state, action: -abs(action[0] - 0.3 * np.sign(state)))
    assert env.learned_reward(600, algorithm, constraint=outside_band) > -0.28  # The best is -0.2, and one side -0.5
