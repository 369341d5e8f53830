"""Runs that stop, and go on."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert import NAF
from sb3_actor_expert.common.saving import checkpoint
from sb3_actor_expert.common.saving.run_state import buffer_state
from tests.helpers import ROOT, SpacesEnv, assert_same_weights, small

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def until(step):
    return lambda variables, _: variables["self"].num_timesteps < step


MODELS = {
    "plain": small,
    "baseline": lambda: small(NAF, buffer_size=20, n_steps=2),
    "wrapped": lambda: small(
        env=VecNormalize(make_vec_env("Pendulum-v1", 2)),
        learning_rate=lambda remaining: remaining / 100,
        action_noise=NormalActionNoise(np.zeros(1), np.ones(1)),
        constraint=lambda _, actions: actions.clip(max=1),
    ),
    "her": lambda: small(env="Reach-v0", policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer),
    "data": lambda: small(env="PositioningStage-v0").add_demonstrations(lambda _: {"axis": 0, "move": 0}, 9).learn_offline(2),
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_a_run_goes_on_as_if_only_its_episode_had_been_cut(make):
    resumed = make().learn(50, until(30), checkpoint="run")
    resumed = make().learn(50, checkpoint="run")

    uninterrupted = make().learn(50, until(30))
    uninterrupted._last_obs = None
    uninterrupted.env.seed(30)
    uninterrupted.learn(20, reset_num_timesteps=False)
    assert_same_weights(resumed, uninterrupted)
    np.testing.assert_equal(buffer_state(resumed.replay_buffer), buffer_state(uninterrupted.replay_buffer))

    finished = make().learn(50, lambda *_: pytest.fail("It took a step"), checkpoint="run")
    assert_same_weights(finished, resumed)
    assert (finished.num_timesteps, make().learn(60, checkpoint="run").num_timesteps) == (50, 60)


def test_the_data_may_be_left_to_the_checkpoint_but_not_changed():
    small().add_demonstrations(lambda _: 0, 9).learn_offline(0).learn(20, checkpoint="run")
    assert small().learn(30, checkpoint="run").logged_buffer.size() == 9
    with pytest.raises(ValueError, match="added transitions` is 9, but this one's is 5"):
        small().add_demonstrations(lambda _: 0, 5).learn(30, checkpoint="run")


def test_a_run_that_continued_a_model_keeps_its_total():
    small().learn(15).learn(20, until(25), reset_num_timesteps=False, checkpoint="run")
    assert small().learn(15).learn(20, reset_num_timesteps=False, checkpoint="run").num_timesteps == 35


def test_evaluations_and_the_tensorboard_run_go_on(tmp_path):
    def run(n_steps):
        evaluation = EvalCallback(SpacesEnv(), eval_freq=10, log_path="evaluations", warn=False, verbose=0)
        small(env=SpacesEnv(), tensorboard_log="logs").learn(n_steps, evaluation, checkpoint="run")

    run(25)
    small(tensorboard_log="logs").learn(1)
    run(40)
    assert np.load("evaluations/evaluations.npz")["timesteps"].tolist() == [10, 20, 30, 40]
    assert {path.name: len(list(path.iterdir())) for path in (tmp_path / "logs").iterdir()} == {
        "ActorExpert_1": 2,
        "ActorExpert_2": 1,
    }


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("gamma", {"gamma": 0.5}),
        ("seed", {"seed": 1}),
        ("learning_rate", {"learning_rate": lambda remaining: remaining}),
        ("n_components", {"policy_kwargs": {"n_components": 2}}),
        ("algorithm", {"algorithm": NAF}),
        ("action_space", {"env": SpacesEnv(action_space=spaces.Box(-1, 2, (1,)))}),
        ("VecNormalize", {"env": VecNormalize(make_vec_env(SpacesEnv))}),
        ("n_envs", {"env": make_vec_env(SpacesEnv, 2)}),
    ],
)
def test_another_runs_checkpoint_is_refused_by_name(name, changes):
    small(env=SpacesEnv()).learn(12, checkpoint="run")
    with pytest.raises(ValueError, match=f"run whose `{name}` is"):
        small(**{"env": SpacesEnv()} | changes).learn(20, checkpoint="run")
    assert small(env=SpacesEnv(), verbose=1, compile=False).learn(12, checkpoint="run")._n_updates == 2


def test_a_damaged_checkpoint_is_refused_and_kept(tmp_path):
    small().learn(12, checkpoint="run")
    path = tmp_path / "run" / checkpoint.STATE_FILE
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="truncated"):
        small().learn(20, checkpoint="run")
    assert path.stat().st_size == 5000


def test_unfilled_rows_are_not_written(tmp_path):
    small(buffer_size=10**6).learn(12, checkpoint="run")
    assert (tmp_path / "run" / checkpoint.STATE_FILE).stat().st_size < 300_000


def test_diverged_weights_do_not_replace_good_ones():
    def diverge(variables, _):
        th.nn.init.constant_(variables["self"].actor.net[0].weight, th.nan)
        return True

    small().learn(12, checkpoint="run")
    with pytest.raises(ValueError, match="diverged"):
        small().learn(20, diverge, checkpoint="run")
    assert small().learn(12, checkpoint="run").num_timesteps == 12


def test_a_users_handler_gets_the_signal_after_the_save(tmp_path):
    def interrupt(variables, _):
        return variables["self"].num_timesteps != 15 or signal.raise_signal(signal.SIGTERM) or True

    seen = []
    previous = signal.signal(signal.SIGTERM, lambda *_: seen.append((tmp_path / "run" / checkpoint.STATE_FILE).exists()))
    try:
        assert small().learn(20, interrupt, checkpoint="run").num_timesteps == 20
    finally:
        signal.signal(signal.SIGTERM, previous)
    assert seen == [True]


SCRIPT = """
import json, os, signal, sys, time
from sb3_actor_expert.common.saving import checkpoint
from tests.helpers import small

signal.signal(signal.SIGINT, signal.default_int_handler)  # A process in the background starts with it ignored
def pause(*_):
    print(json.dumps(model.num_timesteps), flush=True)
    sys.stdin.readline()

if sys.argv[1] == "save":
    checkpoint.MIN_INTERVAL, checkpoint.MAX_SHARE = 0, 1e9
    os.fsync = lambda _: model.num_timesteps == 15 and pause()
model = small()
model.learn(999, lambda *_: (model.num_timesteps == 15 and sys.argv[1] == "step" and pause()) or True, checkpoint=sys.argv[2])
"""


@pytest.mark.parametrize(
    ("number", "during", "kept"), [(signal.SIGTERM, "step", 15), (signal.SIGINT, "step", 15), (signal.SIGKILL, "save", 14)]
)
def test_real_signals(number, during, kept, tmp_path):
    command = [sys.executable, "-c", SCRIPT, during, tmp_path / "run"]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline()) == 15
        with pytest.raises(ValueError, match="run is in use by another process"):
            small().learn(20, checkpoint="run")
        process.send_signal(number)
        process.communicate(b"\n")
    assert process.returncode == -number

    model = small().learn(1, checkpoint="run")
    assert (model.num_timesteps, model.replay_buffer.size(), model._n_updates) == (kept, kept, kept - 10)
    assert {path.name for path in (tmp_path / "run").iterdir()} <= {checkpoint.STATE_FILE, checkpoint.LOCK_FILE}
