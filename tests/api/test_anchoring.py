"""How a policy lets go of the logged actions."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.algorithm.anchoring import ANCHOR_STEPS
from tests.helpers import UNIT_BOX, small


class Scripted(gym.Env):
    observation_space = action_space = UNIT_BOX

    def __init__(self, length=10, reward=100.0, terminates=True):
        self.length, self.reward, self.terminates = length, reward, terminates

    def reset(self, *, seed=None, options=None):
        self.n_steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.n_steps += 1
        is_over = self.n_steps == self.length
        return np.zeros(1, np.float32), self.reward, is_over and self.terminates, is_over and not self.terminates, {}


def started_from_logs(env):
    """The logs' episodes have 10 steps and a return of 1000."""
    model = small(env=Scripted(), learning_starts=10**6).add_demonstrations(lambda obs: obs, 30).learn_offline(0)
    model.set_env(env)
    return model


def steps_let_go(model):
    return pytest.approx((1 - model._anchor()) * ANCHOR_STEPS)


@pytest.mark.parametrize(
    ("env", "n_steps"),
    [
        (Scripted(length=4), (4 / 2 + 4) / 2),
        (Scripted(length=8), 8),
        (Scripted(length=4, reward=250.0), 8),
        (Scripted(length=8, reward=1.0), 8),
        (Scripted(length=4, terminates=False), 8),
    ],
    ids=["failure", "near the logs", "quick success", "poor but long", "time limit"],
)
def test_only_a_failure_takes_back_half_of_the_freedom(env, n_steps):
    assert steps_let_go(started_from_logs(env).learn(8)) == n_steps


def test_failures_are_judged_in_the_environments_units():
    env = VecNormalize(DummyVecEnv([lambda: Scripted(length=4, reward=250.0)]))
    assert steps_let_go(started_from_logs(env).learn(8)) == 8


def test_endless_failures_only_delay_letting_go():
    assert steps_let_go(started_from_logs(Scripted(length=2)).learn(100)) == 20


def test_a_policy_that_has_let_go_stays_free(monkeypatch):
    monkeypatch.setattr("sb3_actor_expert.common.algorithm.anchoring.ANCHOR_STEPS", 3)
    model = started_from_logs(Scripted(length=4)).learn(4)
    assert model._anchor() == 0


def test_setbacks_are_saved_and_an_episode_that_began_before_loading_is_not_judged(tmp_path):
    model = started_from_logs(Scripted(length=4)).learn(6)
    model.save(tmp_path / "model")
    loaded = ActorExpert.load(tmp_path / "model", model.env, force_reset=False)
    loaded.logged_buffer = model.logged_buffer
    assert steps_let_go(loaded.learn(2, reset_num_timesteps=False)) == 4 / 2 + 4
    assert steps_let_go(loaded.learn(4, reset_num_timesteps=False)) == (6 + 4) / 2


def test_noise_lasts_only_while_there_are_uniform_actions():
    def share_repeated(model):
        noise = []
        model.learn(50, lambda *_: not noise.append(model._draws[1].values.item()))
        return np.mean(np.diff(noise) == 0)

    model = small(env=Scripted(length=50), learning_starts=10**6, uniform_steps=50)
    assert share_repeated(model) > 0.2
    assert share_repeated(model) == 0
    assert share_repeated(started_from_logs(Scripted(length=50))) == 0
