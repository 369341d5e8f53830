"""Runs of the command that are resumed, or that start from data."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.monitor import load_results

from sb3_actor_expert import ActorExpert
from tests.helpers import small
from tests.zoo.helpers import QUICK, TINY, in_process

pytestmark = pytest.mark.usefixtures("in_tmp_path")
RUN = "logs/actor_expert/Reach-v0_1"
REACH = (
    "train --algo actor_expert --env Reach-v0 -n 100 --eval-freq 20 --eval-episodes 1 --device cpu -params "
    f"{QUICK} \"policy:'MultiInputPolicy'\" \"learning_rate:'lin_1e-3'\" normalize:True \"callback:'{__name__}.Interrupt'\""
)


class Interrupt(BaseCallback):
    def _on_step(self):
        if self.num_timesteps == 50:
            raise KeyboardInterrupt
        return True


def test_an_interrupted_run_goes_on_in_its_folder_to_its_total(tmp_path, capsys):
    in_process(f"{REACH} --resume")
    assert ActorExpert.load(f"{RUN}/Reach-v0.zip").num_timesteps == 50
    with pytest.raises(SystemExit, match=r"`gamma` is 0\.99"):
        in_process(f"{REACH} gamma:0.5 --resume")

    in_process(f"{REACH} --resume --save-replay-buffer")
    model = ActorExpert.load(f"{RUN}/Reach-v0.zip")
    model.load_replay_buffer(f"{RUN}/replay_buffer")
    assert (model.num_timesteps, model.replay_buffer.size(), model._current_progress_remaining) == (100, 99, 0)
    assert len(load_results(RUN)) == 4 and len(np.load(f"{RUN}/evaluations.npz")["timesteps"]) == 4
    assert not (tmp_path / RUN / "checkpoint").exists()

    with pytest.raises(SystemExit) as stop:
        in_process(f"{REACH} --resume")
    assert stop.value.code is None and "has finished" in capsys.readouterr().out
    assert [path.name for path in (tmp_path / RUN).parent.iterdir()] == ["Reach-v0_1"]


def test_each_seed_resumes_its_own_run(tmp_path):
    for seed in (1, 2, 1):
        in_process(f"{REACH} --resume --seed {seed}")
    assert [ActorExpert.load(f"{RUN[:-1]}{run}/Reach-v0.zip").num_timesteps for run in (1, 2)] == [100, 50]


@pytest.fixture
def data(in_tmp_path):
    small().learn(30).save_replay_buffer("old")
    obs, flags = np.zeros((7, 3)), np.zeros(7)
    np.savez(
        "log", observations=obs, actions=flags, rewards=flags, next_observations=obs, terminations=flags, truncations=flags
    )
    return "--data log.npz old.pkl --offline-updates 5"


def test_data(data):
    in_process(f"train {TINY} {data} -params {QUICK}")
    model = ActorExpert.load("logs/actor_expert/Pendulum-v1_1/Pendulum-v1.zip")
    assert (model._n_logged, model._n_updates) == (37, 25)


def test_each_trial_gets_the_data(data, monkeypatch):
    seen, learn = [], ActorExpert.learn
    monkeypatch.setattr(ActorExpert, "learn", lambda self, *a, **k: seen.append(self._n_updates) or learn(self, *a, **k))
    search = f"train {TINY} -optimize --n-trials 2 --n-evaluations 1 --eval-episodes 1 --no-optim-plots -params {QUICK}"
    in_process(f"{search} {data}")
    assert seen == [5, 5]
    with pytest.raises(SystemExit, match=r"absent\.npz"):
        in_process(f"{search} --data absent.npz")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data absent.npz", "absent.npz"),
        ("--offline-updates 5", "needs --data"),
        ("--algo naf --data log.npz", "need --algo actor_expert"),
        ("--algo sac --resume", "--resume needs one of"),
        ("--resume -optimize", "--study-name"),
        ("-params \"constraint:'limits'\"", "dotted path"),
    ],
)
def test_flags_that_do_not_fit_are_named(flags, message):
    with pytest.raises(SystemExit, match=message):
        in_process(f"train {TINY} {flags}")


@pytest.mark.parametrize("env", ["Gantry-v0", "PositioningStage-v0"])
def test_constraints_and_parts_train_play_and_tune(env):
    train = f"train --algo actor_expert --env {env} -n 40 --eval-freq 40 --eval-episodes 1 --device cpu -params {QUICK}"
    in_process(f"{train} normalize:True")  # The gantry raises on an infeasible action
    in_process(f"enjoy --algo actor_expert --env {env} -f logs -n 50 --no-render")
    in_process(f"{train} -optimize --n-trials 1 --n-evaluations 1 --no-optim-plots")
    model = ActorExpert.load(f"logs/actor_expert/{env}_1/{env}.zip")
    assert model.action_space == gym.make(env).action_space and (model.constraint is not None) == (env == "Gantry-v0")
