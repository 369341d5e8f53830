"""What is learned from logs."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from tests.helpers import UNIT_BOX, Target, small


def learner(env, **kwargs):
    return small(env=env, batch_size=64, policy_kwargs={"net_arch": [32, 32]}, learning_rate=3e-3, compile=False, **kwargs)


def test_a_controller_that_never_varies_is_copied_and_then_passed(monkeypatch):
    monkeypatch.setattr("sb3_actor_expert.common.algorithm.anchoring.ANCHOR_STEPS", 400)
    env = Target()
    model = learner(env).add_demonstrations(lambda obs: 3.6 + 2 * obs[0], 500).learn_offline(400)
    assert 0.4 < env.error(model) < 0.7  # The controller's is 0.6
    errors = [env.error(model.learn(100, reset_num_timesteps=False)) for _ in range(6)]
    assert max(errors) < 0.75 and errors[-1] < 0.3


def test_a_noisy_mediocre_controller_is_improved_on():
    env, generator = Target(), np.random.default_rng(0)
    model = learner(env).add_demonstrations(lambda obs: np.clip(3.6 + 2 * obs[0] + 0.5 * generator.normal(), 0, 6), 1000)
    assert env.error(model.learn_offline(500)) < 0.3


class Obstacle(gym.Env):
    """Either side of it will do, and the right is no better than the left."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), UNIT_BOX

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(abs(action[0]) > 0.4), True, False, {}


def test_two_controllers_that_go_opposite_ways_are_not_averaged():
    model = (
        learner(Obstacle()).add_demonstrations(lambda _: 0.7, 300).add_demonstrations(lambda _: -0.7, 300).learn_offline(300)
    )
    actions, _ = model.predict(np.random.default_rng(0).uniform(-1, 1, (200, 2)), deterministic=True)
    np.testing.assert_allclose(np.abs(actions), 0.7, atol=0.15)
