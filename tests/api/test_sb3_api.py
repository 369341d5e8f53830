"""The parts of SB3 that users combine with an algorithm."""

import subprocess
import sys

import numpy as np
import pytest
import torch as th
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_actor_expert.common.networks import HiddenLayerExtractor
from tests.helpers import Reach, SpacesEnv, assert_same_weights, small, weights


def test_a_seed_repeats_however_often_it_is_evaluated(algorithm):
    plain = small(algorithm, SpacesEnv(), uniform_steps=20).learn(40)
    evaluation = EvalCallback(Monitor(SpacesEnv()), n_eval_episodes=1, eval_freq=10, verbose=0)
    assert_same_weights(plain, small(algorithm, SpacesEnv(), uniform_steps=20).learn(40, evaluation))
    with pytest.raises(AssertionError):
        assert_same_weights(plain, small(algorithm, SpacesEnv(), uniform_steps=20, seed=1).learn(40))


def test_predicting_changes_nothing(algorithm):
    model = small(algorithm).learn(20)
    before, obs = weights(model), np.full((4, 3), 100.0)
    model.q_values(obs, model.predict(obs)[0])
    th.testing.assert_close(weights(model), before, rtol=0, atol=0)


def test_explores_with_no_extra_argument(algorithm):
    model, obs = small(algorithm).learn(20), np.zeros((200, 3))
    assert model.predict(obs)[0].std() > 0.1
    assert model.predict(obs, deterministic=True)[0].std() < 1e-4


def test_predict_works_in_inference_mode(algorithm):
    model = small(algorithm).learn(20)
    with th.inference_mode():
        action, _ = model.predict(np.ones(3), deterministic=True)
    np.testing.assert_array_equal(action, model.predict(np.ones(3), deterministic=True)[0])


def test_action_noise_reaches_the_environment_and_the_buffer(algorithm):
    model = small(algorithm, action_noise=NormalActionNoise(np.full(1, 5), np.zeros(1))).learn(15)
    assert np.all(model.replay_buffer.actions[:15] == 1)


def test_q_values_broadcast_and_match_the_critic(algorithm):
    model = small(algorithm).learn(20)
    obs, actions = np.random.default_rng(0).normal(size=(4, 3)), np.linspace(-2, 2, 20).reshape(5, 4, 1)
    values = model.q_values(obs, actions)
    # Pendulum's actions span [-2, 2], and the critic's [-1, 1]
    direct = th.stack(model.critic(th.tensor(obs), th.tensor(actions[1] / 2).float())).amin(dim=0)
    np.testing.assert_allclose(values[1], direct.detach()[:, 0], rtol=1e-4)
    np.testing.assert_allclose(model.q_values(obs[2], actions[:, 2]), values[:, 2], rtol=1e-4)
    assert model.q_values(obs[0], actions[0, 0]).shape == ()
    with pytest.raises(ValueError, match="must end in"):
        model.q_values(obs, np.zeros((4, 2)))


def batch_of_the_next_update(model, monkeypatch):
    batches = []
    monkeypatch.setattr(model.critic.normalizer, "update", lambda obs, *_: batches.append(obs))
    model.train(1, batch_size=500)
    return batches[0]


def test_her_with_several_normalized_envs(algorithm, monkeypatch):
    env = VecNormalize(make_vec_env(Reach, 2))
    model = small(
        algorithm, env, "MultiInputPolicy", replay_buffer_class=HerReplayBuffer, learning_starts=40, gradient_steps=-1
    )
    assert model.learn(50)._n_updates == 10
    goals = env.unnormalize_obs({key: part.numpy() for key, part in batch_of_the_next_update(model, monkeypatch).items()})
    reached = model.replay_buffer.next_observations["achieved_goal"][:25].reshape(-1, 1, 2)
    relabelled = np.abs(goals["desired_goal"] - reached).max(axis=2).min(axis=0) < 1e-5
    assert relabelled.mean() == pytest.approx(0.8, abs=0.01)


def test_the_update_sees_what_the_wrappers_add(monkeypatch):
    env = VecFrameStack(make_vec_env("Pendulum-v1", wrapper_class=TimeFeatureWrapper), 2)
    obs = batch_of_the_next_update(small(env=env).learn(20), monkeypatch)
    earlier, later = obs[obs[:, 3] > 0][:, [3, 7]].T
    th.testing.assert_close(earlier - later, th.full_like(later, 1 / 200))


def test_training_by_the_episode_with_the_small_buffer():
    def train(**kwargs):
        return small(env=SpacesEnv(), train_freq=(2, "episode"), gradient_steps=3, **kwargs).learn(28)

    model = train(optimize_memory_usage=True, replay_buffer_kwargs={"handle_timeout_termination": False})
    assert model._n_updates == 6
    assert not hasattr(model.replay_buffer, "next_observations")
    # Only the observations after a termination differ, and they are given no value
    plain = train()
    np.testing.assert_allclose(model.replay_buffer.actions[:14], plain.replay_buffer.actions[:14])
    assert model.logger.name_to_value["train/q_value"] == pytest.approx(plain.logger.name_to_value["train/q_value"], abs=0.05)


def test_schedules_stop_at_zero():
    model = small(learning_rate=lambda left: left, qf_learning_rate=LinearSchedule(0.1, 0.01, 1), train_freq=16).learn(20)
    assert model.actor.optimizer.param_groups[0]["lr"] == 0
    assert model.critic.optimizer.param_groups[0]["lr"] == pytest.approx(0.01)


def test_custom_extractors_and_optimizers_are_trained(algorithm):
    kwargs = {"features_extractor_class": HiddenLayerExtractor, "optimizer_class": th.optim.RMSprop}
    before, after = small(algorithm, policy_kwargs=kwargs), small(algorithm, policy_kwargs=kwargs).learn(20)
    assert isinstance(after.critic.optimizer, th.optim.RMSprop)
    for name, tensor in weights(before).items():
        if "features_extractor" in name:
            assert not th.equal(tensor, weights(after)[name]), name


def test_logs_and_progress_bar(algorithm, tmp_path):
    small(algorithm, SpacesEnv(), tensorboard_log=str(tmp_path)).learn(3e1, progress_bar=True)
    tags = EventAccumulator(str(tmp_path / f"{algorithm.name}_1")).Reload().Tags()["scalars"]
    expected = ["learning_rate", "critic_loss", "q_value"]
    if algorithm.name == "ActorExpert":
        expected += ["actor_loss", "std", "max_weight", "elite_advantage"]
    assert {tag for tag in tags if tag.startswith("train/")} == {f"train/{name}" for name in expected}


def test_importing_has_no_side_effects():
    script = """
import sys, torch
def settings():
    return torch.get_num_threads(), torch.get_float32_matmul_precision(), torch.get_rng_state().tolist()
before = settings()
import stable_baselines3
loaded_by_sb3 = set(sys.modules)
from sb3_actor_expert import *
assert settings() == before
assert not {"rl_zoo3", "optuna", "matplotlib", "torch._inductor"} & (set(sys.modules) - loaded_by_sb3)
import gymnasium
gymnasium.make("BimodalBandit-v0")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
