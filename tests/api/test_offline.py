"""How `learn_offline` runs, and how `learn` follows it."""

import io

import numpy as np
import pandas as pd
import pytest
import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.logger import configure

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.algorithm import offline
from tests.api.test_add_data import PLANT, log
from tests.helpers import Chain, SpacesEnv, small


def test_callbacks_and_logs_see_each_update_as_a_step(tmp_path):
    small(env=SpacesEnv(PLANT.observation_space, PLANT.action_space)).save(file := io.BytesIO())
    model = ActorExpert.load(file).add_data(log())  # It has no environment
    model.set_logger(configure(str(tmp_path), ["csv"]))
    evaluation = EvalCallback(
        SpacesEnv(PLANT.observation_space, PLANT.action_space), eval_freq=4, log_path=tmp_path, warn=False
    )
    callbacks = [evaluation, CheckpointCallback(5, tmp_path)]
    model.learn_offline(6, callbacks, log_interval=3, progress_bar=True).learn_offline(6.0, callbacks, log_interval=None)
    assert evaluation.evaluations_timesteps == [4, 8, 12]
    assert {path.name for path in tmp_path.glob("*.zip")} == {"rl_model_5_steps.zip", "rl_model_10_steps.zip"}
    assert pd.read_csv(tmp_path / "progress.csv")["train/n_updates"].tolist() == [3, 4, 6, 8, 12]
    assert (model._n_updates, model.num_timesteps, model.env) == (12, 0, None)


def test_a_callback_stops_it_and_a_schedule_spans_it():
    rates = []
    model = small(env=PLANT, learning_rate=lambda remaining: remaining / 100).add_data(log())
    model.learn_offline(4, lambda *_: rates.append(model.actor.optimizer.param_groups[0]["lr"]) or len(rates) < 3)
    assert rates == pytest.approx([0.01, 0.0075, 0.005])


def test_it_needs_data():
    with pytest.raises(ValueError, match="add_data"):
        small(env=PLANT).learn_offline(1)


@pytest.mark.parametrize(("n_offline", "expected"), [(None, 30), (5, 5), (0, 0)])
def test_learn_first_learns_from_data_that_is_new_to_an_untrained_model(n_offline, expected, monkeypatch):
    monkeypatch.setattr(offline, "MIN_PRETRAINING", 30)
    model = small(env=SpacesEnv()).add_demonstrations(lambda _: 0.5, 20)
    if n_offline is not None:
        model.learn_offline(n_offline)
    assert model.learn(1).learn(1)._n_updates == expected


@pytest.mark.parametrize("reloaded", [False, True])
def test_no_action_is_uniform_after_data(reloaded):
    model = small(env=SpacesEnv(), learning_starts=50).add_demonstrations(lambda _: 0.5, 20).learn_offline(1)
    if reloaded:
        model.save(file := io.BytesIO())
        model = ActorExpert.load(file, SpacesEnv())
    model.policy._predict = lambda obs, deterministic: 0 * obs
    assert not model.learn(60).replay_buffer.actions.any()


def test_batches_keep_using_the_data_and_the_anchor_lets_go():
    model = small(env=Chain([0, 0], True), gradient_steps=0).add_demonstrations(lambda _: 0, 900).learn_offline(0)
    model.logged_buffer.rewards[:] = 1
    assert model._sample(100).rewards.mean() == model.make_update().anchor == 1
    batch = model.learn(100)._sample(100)
    assert batch.rewards.mean() == 0.75 and 0 < batch.rewards[:24].mean() < 1 and 0.9 < model.make_update().anchor < 1
    assert (batch.is_anchor == batch.rewards).all()
    model._n_transitions += 10**5
    assert model._sample(100).rewards.mean() == 0.5 and model.make_update().anchor is None
    assert np.isfinite(model.train(1) or model.policy.parameters_to_vector()).all()


def test_a_custom_buffers_discounts_survive_mixing():
    class Discounting(ReplayBuffer):
        def sample(self, batch_size, env=None):
            return super().sample(batch_size, env)._replace(discounts=th.full((batch_size, 1), 0.25))

    model = small(env=SpacesEnv(), gamma=0.5, replay_buffer_class=Discounting).add_demonstrations(lambda _: 0, 9)
    assert sorted(model.learn_offline(0).learn(9)._sample(4).discounts.flatten()) == [0.25, 0.25, 0.5, 0.5]


def test_better_episodes_are_favoured_only_over_others_in_the_same_states():
    # Each episode is one step. The hard state pays less whatever is done, and has only poor episodes.
    easy, hard = np.zeros((300, 1)), np.ones((100, 1))
    obs, rewards = np.concatenate([easy, hard]), np.concatenate([np.tile([0, 0, 1], 100), np.full(100, -0.1)])
    ends = {"terminations": np.ones(400, bool), "truncations": np.zeros(400, bool)}
    data = {"observations": obs, "actions": np.zeros((400, 1)), "rewards": rewards, "next_observations": obs} | ends
    drawn = small(env=SpacesEnv()).add_data(data)._sample(20_000).rewards.numpy()
    assert (drawn < 0).mean() == pytest.approx(0.25, abs=0.01)
    assert (drawn == 1).mean() == pytest.approx(0.75, abs=0.015)
