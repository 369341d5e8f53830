"""That the algorithms learn, and that the values they learn are the true ones."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert import ActorExpert
from tests.helpers import Chain, Corridor, PixelTarget, Reach, Target, small

MEDIUM = {"batch_size": 64, "policy_kwargs": {"net_arch": [32, 32]}, "learning_rate": lambda remaining: 5e-3 * remaining}
#: Q is known only at the actions that were tried
ALL_ACTIONS = MEDIUM | {"uniform_steps": 10_000}


def test_learns_a_state_dependent_action(algorithm):
    env = Target()
    model = small(algorithm, env, **MEDIUM).learn(500)
    assert env.error(model) < 0.35


@pytest.mark.parametrize(
    "units", [{"offset": 1e9}, {"scale": 1e-9}, {"scale": 1e30}, {"reward_scale": 1e-6}, {"reward_scale": 1e6}]
)
def test_units_do_not_matter(units):
    env = Target(**units)
    model = small(env=env, **ALL_ACTIONS).learn(400)
    assert env.error(model) < 0.25
    values = model.q_values(env.show(0.0), np.array([[1.0], [3.0], [5.0]])) / env.reward_scale
    np.testing.assert_allclose(values, [-4, 0, -4], atol=1.5)


def test_learns_under_vec_normalize():
    env = VecNormalize(make_vec_env(lambda: Target(offset=50, scale=10), n_envs=2))
    model = small(env=env, **MEDIUM).learn(800)
    obs = env.normalize_obs(Target(offset=50, scale=10).show(np.array([-0.5, 0.5])))
    np.testing.assert_allclose(model.predict(obs, deterministic=True)[0][:, 0], [2, 4], atol=0.35)


@pytest.mark.parametrize(
    ("rewards", "terminates", "kwargs", "expected"),
    [
        pytest.param([1, 0, 2], True, {}, [2.28, 1.6, 2], id="terminal"),
        pytest.param([1, 0, 2], True, {"gamma": 1}, [3, 2, 2], id="undiscounted"),
        pytest.param([0, 0, -1e4], True, {}, [-6400, -8000, -1e4], id="sparse"),
        # No episode returns more than 1, yet the values lie far above that
        pytest.param([1, 0], False, {"gamma": 0.9}, [1 / 0.19, 0.9 / 0.19], id="time limit"),
    ],
)
def test_values_are_exact(rewards, terminates, kwargs, expected):
    model = small(env=Chain(rewards, terminates), **ALL_ACTIONS | {"gamma": 0.8, "tau": 0.2} | kwargs).learn(600)
    values = model.q_values(np.arange(len(rewards)), np.zeros(1))
    np.testing.assert_allclose(values, expected, atol=0.05 * np.abs(expected).max())


def test_n_step_returns_carry_a_reward_back_with_no_help_from_the_target():
    kwargs = MEDIUM | {"gamma": 0.8, "tau": 0}
    for n_steps, reaches in [(3, True), (1, False)]:
        model = small(env=Chain([0, 0, 2], terminates=True), n_steps=n_steps, **kwargs).learn(300)
        assert (model.q_values(0, np.zeros(1)) == pytest.approx(1.28, abs=0.1)) == reaches


def test_learning_starts_after_a_long_time_with_no_reward():
    env = Chain([0, 0], terminates=True)
    model = small(env=env, gamma=0.5, tau=0.2, buffer_size=50, learning_rate=5e-3).learn(100)
    assert not model.q_values(np.arange(2), np.zeros(1)).any()
    env.rewards = [0, 4]
    np.testing.assert_allclose(model.learn(300).q_values(np.arange(2), np.zeros(1)), [2, 4], atol=0.3)


def test_learns_from_its_own_actions(algorithm):
    """Uniform actions return 1. Noise alone may never try a later gate's other sign, so three gates are enough."""
    env = Corridor()
    model = small(algorithm, env, uniform_steps=0, gamma=0.8, tau=0.1, **MEDIUM).learn(600)
    assert np.mean([episode["r"] for episode in list(model.ep_info_buffer)[-20:]]) >= 3


def test_gamma_near_one_with_time_limits():
    class SometimesEnds(Chain):
        steps = 0

        def step(self, action):
            self.steps += 1
            return 0, 1, self.steps % 5 == 0, self.steps % 5 != 0, {}

    def value(env):
        # One action only: among many, the max would pick those whose episodes happened to last
        single = {"n_components": 1, "min_std": 1e-3, "max_std": 1e-3, "batch_norm": False, "net_arch": [32, 32]}
        settings = {"gamma": 0.9999, "tau": 0.5, "learning_starts": 0, "uniform_steps": 0, "target_policy_noise": 0}
        model = small(env=env, **MEDIUM | settings | {"policy_kwargs": single})
        model.actor.requires_grad_(False)
        return model.learn(600).q_values(0, model.predict(0, deterministic=True)[0])

    assert value(SometimesEnds([1], terminates=False)) == pytest.approx(1 / (1 - 0.8 * 0.9999), rel=0.15)
    # No episode returns more than 1, and the true value is 10,000
    assert 50 < value(Chain([1], terminates=False)) <= 10_000


def test_a_rare_huge_reward_counts_in_full():
    class Lottery(Chain):
        steps = 0

        def step(self, action):
            self.steps += 1
            return 0, 1e6 if self.steps % 50 == 0 else 1, True, False, {}

    model = small(env=Lottery([0], terminates=True), **MEDIUM).learn(700)
    # Q is higher near the 14 actions that happened to win, so only its mean over the actions tried is known.
    # That varies by a third from seed to seed. A reward that was limited would give about 1.
    assert model.q_values(0, model.replay_buffer.actions[:700, 0]).mean() == pytest.approx(1e6 / 50, rel=0.45)


def test_every_algorithm_bootstraps_through_time_limits_only(algorithm):
    for terminates, expected in [(True, 1), (False, 2)]:
        model = small(algorithm, Chain([1], terminates), gamma=0.5, tau=0.3, learning_rate=lambda left: 1e-2 * left).learn(200)
        assert model.q_values(0, model.predict(0, deterministic=True)[0]) == pytest.approx(expected, abs=0.25)


def test_defaults_find_the_bandits_high_peak():
    env = gym.make("BimodalBandit-v0")
    model = ActorExpert("MlpPolicy", env, seed=0, device="cpu").learn(750)
    assert env.unwrapped.reward(model.predict(np.zeros(1), deterministic=True)[0]) > 1.4


def test_learns_from_pixels():
    kwargs = {"net_arch": [32, 32], "features_extractor_kwargs": {"features_dim": 32}}
    model = small(env=PixelTarget(), policy="CnnPolicy", policy_kwargs=kwargs, batch_size=32).learn(600)
    # Ignoring the image gives -0.375
    assert evaluate_policy(model, Monitor(PixelTarget()), n_eval_episodes=50)[0] > -0.15


def test_learns_a_sparse_goal_with_her():
    kwargs = {"policy_kwargs": {"net_arch": [64, 64]}, "batch_size": 128, "gamma": 0.9, "tau": 0.1, "learning_rate": 3e-3}
    model = small(
        env=Reach(),
        policy="MultiInputPolicy",
        replay_buffer_class=HerReplayBuffer,
        learning_starts=200,
        buffer_size=3000,
        **kwargs,
    ).learn(2000)
    # Random actions give -19.8, and the best policy about -3
    assert evaluate_policy(model, Monitor(Reach()), n_eval_episodes=30)[0] > -8
