import io
import json
import signal
import subprocess
import sys
import warnings
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.noise import NormalActionNoise

from sb3_actor_expert import NAF, ActorExpert
from tests.helpers import SpacesEnv, assert_same_weights, small

OBS = np.random.default_rng(0).uniform(-1, 1, (8, 3))


def test_model_and_policy_reload(algorithm, tmp_path):
    model = small(algorithm).learn(30)
    actions, _ = model.predict(OBS, deterministic=True)
    file = io.BytesIO()
    model.save(file)
    model.policy.save(tmp_path / "policy.pt")
    loaded = algorithm.load(file, device="cpu")
    for reloaded in (model, loaded, type(model.policy).load(tmp_path / "policy.pt", device="cpu")):
        np.testing.assert_array_equal(reloaded.predict(OBS, deterministic=True)[0], actions)
    np.testing.assert_array_equal(loaded.q_values(OBS, actions), model.q_values(OBS, actions))


def test_the_actor_reloads_alone(tmp_path):
    model = small().learn(30)
    model.actor.save(tmp_path / "actor.pt")
    actor = type(model.actor).load(tmp_path / "actor.pt", device="cpu")
    np.testing.assert_array_equal(actor.predict(OBS, deterministic=True)[0], model.predict(OBS, deterministic=True)[0])


@pytest.mark.parametrize("n_steps", [1, 3])
def test_the_next_update_is_the_uninterrupted_one(algorithm, n_steps, tmp_path):
    model = small(algorithm, n_steps=n_steps, learning_rate=lambda remaining: 1e-3 * (1 + remaining)).learn(30)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "model", gym.make("Pendulum-v1"), device="cpu")
    loaded.load_replay_buffer(tmp_path / "buffer")
    loaded.set_logger(configure(str(tmp_path), []))
    for one in (model, loaded):
        one.set_random_seed(5)
        one.train(gradient_steps=2)
    assert_same_weights(model, loaded)


@pytest.mark.parametrize("n_envs", [1, 3])
def test_loads_with_another_number_of_envs(algorithm, n_envs, tmp_path):
    noise = NormalActionNoise(np.zeros(1), np.ones(1))
    small(algorithm, make_vec_env("Pendulum-v1", 2), action_noise=noise).learn(20).save(tmp_path / "model")
    loaded = algorithm.load(tmp_path / "model", make_vec_env("Pendulum-v1", n_envs)).learn(18)
    assert loaded.replay_buffer.size() == 18 // n_envs


@pytest.mark.parametrize(("saved_steps", "n_steps"), [(3, 2), (1, 2), (3, 1)])
def test_new_gamma_and_n_steps_reach_the_buffer(saved_steps, n_steps, tmp_path):
    model = small(n_steps=saved_steps).learn(50)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        loaded = ActorExpert.load(tmp_path / "model", n_steps=n_steps, gamma=0.5)
    loaded.load_replay_buffer(tmp_path / "buffer")
    discounts = loaded.replay_buffer.sample(64).discounts
    assert loaded.replay_buffer.size() == 50
    assert discounts is None if n_steps == 1 else discounts.min() == 0.25


def test_wrong_files_get_clear_errors(tmp_path):
    model = small().learn(20)
    model.save(tmp_path / "model.zip")
    model.save_replay_buffer(tmp_path / "buffer.pkl")
    SAC("MlpPolicy", "Pendulum-v1", buffer_size=10).save(tmp_path / "sac.zip")
    for name in ("model.zip", "buffer.pkl"):
        (tmp_path / f"cut_{name}").write_bytes((tmp_path / name).read_bytes()[:5000])
    with zipfile.ZipFile(tmp_path / "model.zip") as old, zipfile.ZipFile(tmp_path / "newer.zip", "w") as new:
        new.writestr("data", json.dumps(json.loads(old.read("data")) | {"_format_version": 99}))

    for load, name, message in [
        (ActorExpert.load, "cut_model.zip", "truncated"),
        (ActorExpert.load, "sac.zip", "another algorithm"),
        (NAF.load, "model.zip", "saved by ActorExpert"),
        (ActorExpert.load, "newer.zip", "upgrade"),
        (model.load_replay_buffer, "cut_buffer.pkl", "truncated"),
        (small(env=SpacesEnv()).load_replay_buffer, "buffer.pkl", "obs_shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(tmp_path / name)
    assert model.replay_buffer.size() == 20


def test_wrong_policy_files_get_clear_errors(tmp_path):
    policy = small().policy
    policy.save(tmp_path / "policy.pt")
    (tmp_path / "cut.pt").write_bytes((tmp_path / "policy.pt").read_bytes()[:5000])
    with pytest.raises(ValueError, match="truncated"):
        type(policy).load(tmp_path / "cut.pt")
    with pytest.raises(ValueError, match="saved by ActorExpert"):
        type(small(NAF).policy).load(tmp_path / "policy.pt")


def test_a_failed_save_leaves_the_previous_files(tmp_path, monkeypatch):
    model = small()
    saves = {"model.zip": model.save, "buffer.pkl": model.save_replay_buffer, "policy.pt": model.policy.save}
    for name, save in saves.items():
        save(tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    model.learn(20)

    def disk_full(*args, **kwargs):
        raise OSError("disk full")

    monkeypatch.setattr(th, "save", disk_full)
    monkeypatch.setattr("pickle.dump", disk_full)
    for name, save in saves.items():
        with pytest.raises(OSError, match="disk full"):
            save(tmp_path / name)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_killed_save_leaves_the_previous_file(tmp_path):
    small().save(tmp_path / "model.zip")
    before = (tmp_path / "model.zip").read_bytes()
    script = """
import os, signal, torch, sb3_actor_expert
model = sb3_actor_expert.ActorExpert.load("model.zip")
torch.save = lambda *args: os.kill(os.getpid(), signal.SIGKILL)
model.save("model.zip")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    assert (tmp_path / "model.zip").read_bytes() == before


def test_saving_over_a_private_file_keeps_its_mode(tmp_path):
    model, path = small(), tmp_path / "private.bin"
    path.touch(0o600)
    for save in (model.save, model.save_replay_buffer, model.policy.save):
        save(path)
        assert path.stat().st_mode & 0o777 == 0o600 and path.stat().st_size > 0
