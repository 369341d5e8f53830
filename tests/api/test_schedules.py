"""The defaults that follow a model's experience."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env

from sb3_actor_expert import ActorExpert
from tests.helpers import Chain, SpacesEnv, small


def rate_of_the_next_update(model):
    model.train(1)
    (rate,) = {network.optimizer.param_groups[0]["lr"] for network in model.policy.trained_networks().values()}
    return rate


@pytest.mark.parametrize(("learning_rate", "expected"), [(None, [1.2e-3, 3e-4, 1.5e-4]), (1.2e-3, [1.2e-3] * 3)])
def test_only_the_default_rate_decays(learning_rate, expected):
    model = small(learning_rate=learning_rate, compile=False).learn(12)
    assert [rate_of_the_next_update(model) for model._n_updates in (2, 320_000, 10**8)] == pytest.approx(expected)


def test_an_assigned_rate_is_the_rate(algorithm):
    model = small(algorithm, compile=False).learn(12)
    model._n_updates, model.learning_rate = 320_000, 1e-5
    assert rate_of_the_next_update(model) == 1e-5
    model.learning_rate, model.lr_schedule = 1e-4, lambda _: 2e-4
    assert rate_of_the_next_update(model) == 2e-4


def test_a_decayed_rate_recovers_with_a_new_buffer():
    model = small(env="BimodalBandit-v0", buffer_size=10**6, compile=False, gradient_steps=0)
    model._n_updates = model._n_transitions = 10**6
    rates = [rate_of_the_next_update(model.learn(n_episodes)) for n_episodes in (20, 180)]
    assert rates == pytest.approx([1.2e-4, 1.2e-3])


def uniform_shares(model, *runs):
    """The share of uniform actions in each quarter of some runs."""
    model.policy._predict = lambda obs, deterministic: th.zeros(1, 1)
    model.learning_starts, model.gradient_steps, start = 0, 0, model.replay_buffer.pos
    for n_steps in runs:
        model.learn(n_steps)
    return (model.replay_buffer.actions[start : model.replay_buffer.pos] != 0).reshape(4, -1).mean(axis=1)


def test_uniform_actions_fade_out_across_calls_of_learn():
    shares = uniform_shares(small(env=SpacesEnv(), uniform_steps=200), *[100] * 4)
    np.testing.assert_allclose(shares, [0.75, 0.25, 0, 0], atol=0.12)


@pytest.mark.parametrize("n_steps", [400, 800])
def test_by_default_they_last_half_of_a_short_run(n_steps):
    np.testing.assert_allclose(uniform_shares(small(env=SpacesEnv()), n_steps), [0.75, 0.25, 0, 0], atol=0.12)


@pytest.mark.parametrize("source", ["learn", "load", "set_parameters", "load_state_dict", "load_replay_buffer"])
def test_a_model_that_has_experience_does_not_act_uniformly(source):
    trained, model, file = small(env=SpacesEnv(), learning_starts=398).learn(400), small(env=SpacesEnv()), io.BytesIO()
    if source == "learn":
        model = trained
    elif source == "load":
        trained.save(file)
        model = ActorExpert.load(file, SpacesEnv())
    elif source == "set_parameters":
        model.set_parameters(trained.get_parameters())
    elif source == "load_state_dict":
        model.policy.load_state_dict(trained.policy.state_dict())
    else:
        trained.save_replay_buffer(file)
        file.seek(0)
        model.load_replay_buffer(file)
    assert not uniform_shares(model, 400).any()


@pytest.mark.parametrize(
    ("gradient_steps", "experience", "expected"),
    [(None, 0, 16), (None, 40_000, 8), (None, 10**6, 4), (1, 0, 1), (-1, 10**6, 16)],
)
def test_updates_for_each_step_of_sixteen_environments(gradient_steps, experience, expected):
    model = small(env=make_vec_env(lambda: gym.make("Pendulum-v1"), 16), gradient_steps=gradient_steps)
    model._n_transitions = experience
    assert model.learn(16)._n_updates == expected


def test_the_target_moves_once_an_interval():
    model, moved = small(target_update_interval=3).learn(10), []
    for _ in range(6):
        before = model.critic_target.parameters_to_vector()
        model.learn(1, reset_num_timesteps=False)
        moved.append(not np.array_equal(before, model.critic_target.parameters_to_vector()))
    assert moved == [True, False, False] * 2


@pytest.mark.parametrize(("terminates", "expected"), [(True, 1), (False, 0)])
def test_pessimism_follows_terminations(terminates, expected):
    model = small(env=Chain([1] * 5, terminates))
    assert [model.learn(4, reset_num_timesteps=False).make_update().pessimism for _ in range(2)] == [0, expected]
