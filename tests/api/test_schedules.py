"""The defaults that follow a model's experience."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.data.batch import sample_batch
from sb3_actor_expert.common.data.buffers import recent_rows
from tests.helpers import Chain, SpacesEnv, assert_same_weights, small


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
    model.learning_starts, model.gradient_steps, model.max_hold, start = 0, 0, 1, model.replay_buffer.pos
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


@pytest.mark.parametrize(("length", "expected"), [(10_000, [1, 1, 0.55, 0.1]), (1000, [1] * 4), (np.inf, [1] * 4)])
def test_the_default_rate_winds_down_at_the_end_of_each_long_run(length, expected):
    model = small(compile=False, gradient_steps=0).learn(20).learn(length, lambda *_: False, reset_num_timesteps=False)
    steps = [20 + share * min(length, 10**6) for share in (0, 0.7, 0.85, 1)]
    assert [rate_of_the_next_update(model) / 1.2e-3 for model.num_timesteps in steps] == pytest.approx(expected)


def test_uniform_actions_are_held_for_lengths_of_every_scale():
    model = small(env=Chain([0, 1] * 10_000, False), buffer_size=10_000, uniform_steps=10**9, gradient_steps=0)
    model.policy._predict = lambda obs, deterministic: th.zeros(1, 1)
    lengths = np.diff(np.diff(model.learn(6000).replay_buffer.actions.ravel()[:6000]).nonzero()[0])
    assert lengths.max() <= 100
    np.testing.assert_allclose([(lengths >= n).mean() for n in (2, 4, 20)], [0.5, 0.24, 0.04], atol=0.04)


def test_no_hold_outlasts_its_episode():
    actions = small(env="BimodalBandit-v0", uniform_steps=10**9, gradient_steps=0).learn(200).replay_buffer.actions[:200]
    assert len(np.unique(actions)) == 200


@pytest.mark.parametrize(("rewards", "terminates", "expected"), [([0, 0], False, 0.5), ([0, 1], False, 0), ([0, 0], True, 0)])
def test_uniform_actions_go_on_while_episodes_find_nothing(rewards, terminates, expected):
    shares = uniform_shares(small(env=Chain(rewards, terminates)), 800)
    assert shares[3] == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("n_added", [400, 1700])
def test_batches_prefer_recent_transitions_but_keep_the_old_ones(n_added):
    buffer = small(env=SpacesEnv()).replay_buffer
    for step in range(n_added):
        buffer.add(np.zeros(1), np.zeros(1), np.zeros(1), step, False, [{}])
    ages = n_added - 1 - sample_batch(buffer, 20_000, None, recent_rows(buffer, 20_000, recency=3.0)).rewards.numpy()
    assert (ages.min(), ages.max()) == (0, buffer.size() - 1)
    assert (ages >= buffer.size() / 2).mean() == pytest.approx(0.25 / 2 + 0.75 / 2**4, abs=0.01)


def test_a_buffer_that_chooses_its_samples_takes_no_recency():
    her = {"env": "Reach-v0", "policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}
    assert small(**her).recency == 0
    with pytest.raises(ValueError, match="`recency` must be 0"):
        small(**her, recency=2)


def test_effort_only_picks_defaults():
    low, high = (ActorExpert("MlpPolicy", "Pendulum-v1", buffer_size=1, effort=effort) for effort in ("low", "high"))
    assert low.train_freq.frequency > high.train_freq.frequency and low.batch_size < high.batch_size
    assert len(low.critic.parameters_to_vector()) < len(high.critic.parameters_to_vector())
    given = {"train_freq": 1, "actor_batch_size": 8}
    assert_same_weights(small(effort="low", **given).learn(20), small(effort="high", **given).learn(20))

    high.save(file := io.BytesIO())
    assert ActorExpert.load(file, effort="high").policy.net_arch == high.policy.net_arch
    with pytest.raises(ValueError, match="`effort`"):
        ActorExpert.load(file, effort="low")
