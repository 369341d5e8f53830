"""What the replay buffer stores is what happened."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.buffers import NStepReplayBuffer
from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

from tests.helpers import UNIT_BOX, Reach, small


class Clock(gym.Env):
    """Shows the time, from 0 to 5, and pays 1 for each step."""

    observation_space, action_space = spaces.Box(0, 5, (1,)), UNIT_BOX
    n_steps, interrupt_at = 0, None

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time, self.n_steps = self.time + 1, self.n_steps + 1
        if self.n_steps == self.interrupt_at:
            raise KeyboardInterrupt
        return np.float32([self.time]), 1.0, self.time == 5, False, {}


def assert_samples_are_true(model):
    """With gamma 1, a return is the time that passed."""
    batch = model.replay_buffer.sample(2000)
    np.testing.assert_allclose(batch.next_observations - batch.observations, batch.rewards, atol=1e-4)
    np.testing.assert_array_equal(batch.dones, batch.next_observations > 4.5)


@pytest.mark.parametrize("normalize", [False, True])
def test_a_stopping_callback_loses_no_transition(algorithm, normalize):
    env = make_vec_env(Clock)
    model = small(algorithm, VecNormalize(env) if normalize else env)
    for _ in range(6):
        model.learn(100, StopTrainingOnMaxEpisodes(1), reset_num_timesteps=False)
    assert (model.replay_buffer.size(), model._episode_num, len(model.ep_info_buffer)) == (30, 6, 6)
    assert_samples_are_true(model)


@pytest.mark.parametrize("cut", ["Ctrl-C", "a new run", "a new environment", "a loaded buffer"])
def test_n_step_returns_never_join_two_episodes(cut, tmp_path):
    env = Clock()
    model = small(env=env, n_steps=3, gamma=1).learn(12)
    if cut == "Ctrl-C":
        env.interrupt_at = 14
        with pytest.raises(KeyboardInterrupt):
            model.learn(5, reset_num_timesteps=False)
    elif cut == "a new environment":
        model.set_env(Clock())
    elif cut == "a loaded buffer":
        small(env=Clock()).learn(8).save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
    assert_samples_are_true(model.learn(12, reset_num_timesteps=cut == "a new run"))


def test_her_never_joins_two_episodes():
    model = small(env=Reach(), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer, learning_starts=100)
    model.learn(7).learn(20)
    assert model.replay_buffer.ep_length[:27, 0].tolist() == [7] * 7 + [20] * 20


def test_a_vec_env_may_reuse_its_array():
    class Reusing(VecEnvWrapper):
        array = np.zeros((1, 1), np.float32)

        def reset(self):
            self.array[:] = self.venv.reset()
            return self.array

        def step_wait(self):
            self.array[:], *rest = self.venv.step_wait()
            return self.array, *rest

    assert_samples_are_true(small(env=Reusing(make_vec_env(Clock))).learn(12))


@pytest.mark.parametrize("n_steps", [1, 3])
def test_a_changed_gamma_and_n_steps_reach_the_buffer(n_steps):
    model = small(env=Clock(), n_steps=n_steps).learn(12)
    for model.n_steps, model.gamma in [(3, 0.5), (3, 0.25), (2, 0.25)]:
        model.train(1)
        assert model.replay_buffer.sample(200).discounts.min() == model.gamma**model.n_steps


def test_an_n_step_buffer_that_is_named_as_the_class_uses_the_models_gamma():
    model = small(env=Clock(), replay_buffer_class=NStepReplayBuffer, replay_buffer_kwargs={"n_steps": 2}, gamma=0.5)
    assert model.learn(10).replay_buffer.sample(200).discounts.min() == 0.25
