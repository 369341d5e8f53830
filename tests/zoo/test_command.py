import re
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.noise import OrnsteinUhlenbeckActionNoise

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.zoo.cli import COMMANDS
from sb3_actor_expert.zoo.config import PACKAGED
from sb3_actor_expert.zoo.registry import ALGORITHMS
from tests.helpers import ROOT, assert_same_weights
from tests.zoo.helpers import COMMAND, QUICK, TINY, command, in_process

pytestmark = pytest.mark.usefixtures("in_tmp_path")

CLEAN = (
    "default:\n  policy: MlpPolicy\n  n_timesteps: 30\n  learning_starts: 20\n  learning_rate: 0.002\n  buffer_size: 1000\n"
)


def saved(run=1, algo="actor_expert", env="Pendulum-v1"):
    return f"logs/{algo}/{env}_{run}/{env}.zip"


def test_the_guides_commands_run(tmp_path, capsys):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guide/zoo.md").read_text(), flags=re.DOTALL)
    lines = re.findall(r"^sb3-actor-expert (.*)", "".join(blocks).replace("\\\n", ""), flags=re.MULTILINE)
    # The last of a repeated flag wins
    shorter = {"train": "-n 600 --eval-freq 300 --eval-episodes 2", "plot_train": "-w 1", "record_video": "-n 5"}
    for line in lines:
        name = line.split()[0]
        line += f" {shorter.get(name, '')}" + f" -params {QUICK} train_freq:50" * (name == "train" and "-params" not in line)
        if name == "record_video":
            command(line, tmp_path)
        elif not name.endswith("_hub"):  # test_hub.py has a stand-in for it
            in_process(line)
    assert {line.split()[0] for line in lines} == set(COMMANDS)
    output = capsys.readouterr().out
    assert all(text in output for text in ("hyperparams/actor_expert.yml", "Mean reward", "Trial 0 of study first"))
    assert ActorExpert.load(next(Path("continued").rglob("Pendulum-v1.zip"))).n_candidates == 8
    assert next(Path("videos").glob("*.mp4")).stat().st_size > 1000
    assert Path("results.png").stat().st_size > 1000


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_every_algorithm_trains_with_its_default_entry(algo, capsys):
    in_process(f"train {TINY} --algo {algo} --env Target-v0 -params {QUICK}")
    assert "Using 'default'" in capsys.readouterr().out
    assert ALGORITHMS[algo][0].load(saved(algo=algo, env="Target-v0"))._n_updates == 20
    in_process(f"enjoy --algo {algo} --env Target-v0 -f logs --no-render -n 2")


@pytest.mark.parametrize("path", sorted(PACKAGED.rglob("*.yml")), ids=lambda path: str(path.relative_to(PACKAGED)))
def test_every_packaged_entry_trains(path):
    algo = "actor_expert" if path.stem.startswith("ae") else path.stem
    for env, entry in yaml.safe_load(path.read_text()).items():
        # The entry's own environment may need a simulator that is not installed
        Path("entry.yml").write_text(yaml.dump({"default": entry}))
        stand_in = "Reach-v0" if entry["policy"] == "MultiInputPolicy" else "Pendulum-v1"
        stand_in = env if "constraint" in entry else stand_in
        in_process(f"train {TINY} --algo {algo} --env {stand_in} -conf entry.yml -n 22 -params {QUICK}")
        assert env in ("default", "parking-v0") or gym.spec(env)


def test_a_preset_is_found_by_name_and_its_noise_is_in_the_environments_units():
    in_process(f"train {TINY} --algo wire_fitting -conf poster/wire_fitting.yml")
    model = ALGORITHMS["wire_fitting"][0].load(saved(algo="wire_fitting"))
    assert model.policy.n_wires == 100
    noise = model.action_noise
    assert isinstance(noise, OrnsteinUhlenbeckActionNoise)
    noise.reset()
    # x <- 0.85 x + 0.2 e settles at this deviation, and Pendulum's actions are twice the scaled ones
    assert 2 * np.std([noise() for _ in range(20_000)]) == pytest.approx(0.2 / np.sqrt(1 - 0.85**2), rel=0.1)


def test_the_zoos_own_algorithms_work():
    in_process(f"train {TINY} --algo sac -params {QUICK}")
    assert SAC.load(saved(algo="sac")).batch_size == 8


def test_the_zoos_features_and_continuing():
    Path("mine.yml").write_text(
        CLEAN.replace("0.002", "lin_1e-3")
        + """  qf_learning_rate: lin_2e-3
  n_envs: 2
  normalize: true
  noise_type: normal
  noise_std: 0.3
  n_steps: 2
  train_freq: [2, step]
  env_wrapper: sb3_contrib.common.wrappers.TimeFeatureWrapper
  policy_kwargs: "dict(net_arch=[8], activation_fn=nn.Tanh)"
"""
    )
    in_process(f"train {TINY} -conf mine.yml --save-freq 20 --save-replay-buffer")
    model = ActorExpert.load(saved())
    assert (model.learning_rate(0.5), model.qf_learning_rate(0.5)) == (5e-4, 1e-3)
    assert (model.n_envs, model.observation_space.shape, model.action_noise.base_noise._sigma) == (2, (4,), 0.3)
    assert ActorExpert.load("logs/actor_expert/Pendulum-v1_1/rl_model_20_steps.zip").num_timesteps == 20

    in_process(f"train {TINY} -conf mine.yml --save-replay-buffer -i {saved()} -params tau:0.5")
    continued = ActorExpert.load(saved(2))
    continued.load_replay_buffer("logs/actor_expert/Pendulum-v1_2/replay_buffer.pkl")
    assert (continued._n_updates, continued.tau, continued.replay_buffer.size()) == (2 * model._n_updates, 0.5, 40)
    in_process("enjoy --algo actor_expert --env Pendulum-v1 -f logs --no-render -n 2")


def test_her_with_an_outside_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    Path("her.yml").write_text(CLEAN.replace("Mlp", "MultiInput") + "  replay_buffer_class: HerReplayBuffer\n")
    where = "--algo actor_expert --env Reach-v0 --gym-packages tests.helpers"
    command(f"train {TINY} {where} -conf her.yml --save-replay-buffer", tmp_path)
    in_process(f"train {TINY} {where} -conf her.yml -i {saved(env='Reach-v0')}")
    in_process(f"enjoy {where} -f logs --no-render -n 2")
    model = ActorExpert.load(saved(2, env="Reach-v0"), gym.make("Reach-v0"))
    assert isinstance(model.replay_buffer, HerReplayBuffer)
    assert model._n_updates == 40


def test_evaluation_gets_the_files_env_kwargs():
    Path("mine.yml").write_text(CLEAN + "  env_kwargs: {max_episode_steps: 7}\n")
    in_process(f"train {TINY} -conf mine.yml --eval-freq 40")
    assert set(np.load("logs/actor_expert/Pendulum-v1_1/evaluations.npz")["ep_lengths"].flat) == {7}


def test_a_python_config_that_names_classes_can_be_enjoyed():
    entry = "dict(policy='MlpPolicy', n_timesteps=1, replay_buffer_class=ReplayBuffer)"
    Path("mine.py").write_text(
        f"from stable_baselines3.common.buffers import ReplayBuffer\nhyperparams = dict(default={entry})"
    )
    in_process(f"train {TINY} -conf mine.py")
    in_process("enjoy --algo actor_expert --env Pendulum-v1 -f logs --no-render -n 2")


def test_a_video_of_an_outside_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    entry_point = "gymnasium.envs.classic_control:PendulumEnv"
    Path("my_plant.py").write_text(f"import gymnasium\ngymnasium.register('Mine-v0', '{entry_point}')")
    where = "--algo actor_expert --env Mine-v0 --gym-packages my_plant"
    in_process(f"train {TINY} {where} -n 2")
    command(f"record_video {where} -f logs -n 3 -o videos --no-render", tmp_path)
    assert next(Path("videos").glob("*.mp4")).stat().st_size > 1000


@pytest.mark.parametrize(
    ("code", "error"), [("raise ValueError('in my wrapper')", ValueError), ("misspelt", NameError), ("{}[0]", KeyError)]
)
def test_a_bug_in_the_users_code_keeps_its_traceback(code, error, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path(f"{error.__name__}_bug.py").write_text(f"def wrap(env):\n    {code}")
    with pytest.raises(error):
        in_process(f"train {TINY} -params \"env_wrapper:'{error.__name__}_bug.wrap'\"")


def test_a_bug_in_this_package_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr("sb3_actor_expert.common.data.allocation.DEFAULT_SHARE", float("nan"))
    with pytest.raises(ValueError, match="cannot convert float NaN"):
        in_process(f"train {TINY}")


def test_a_file_as_people_type_it():
    typed = CLEAN.replace("0.002", "2e-3  # réglé").replace("1000", "1e3").replace("30", "3E1") + "  noise_type:\n"
    files = [CLEAN.encode(), typed.replace("\n", "\r\n").encode("utf-8-sig"), typed.encode("utf-16")]
    for run, content in enumerate(files, start=1):
        Path("mine.yml").write_bytes(content)
        in_process("train --algo actor_expert --env Pendulum-v1 -conf mine.yml --seed 1 --device cpu")
        assert_same_weights(ActorExpert.load(saved(run)), ActorExpert.load(saved(1)))


@pytest.mark.parametrize(
    ("flags", "file", "message"),
    [
        ("--algo actorexpert", None, "Did you mean 'actor_expert'"),
        ("--env Pendulun-v1", None, "meant Pendulum-v1"),
        ("-params n_candidate:3", None, "Did you mean 'n_candidates'"),
        ("-params n_candidate:3 -i empty.zip", None, "Did you mean 'n_candidates'"),
        ("-params n_candidate:3 -optimize", None, "Did you mean 'n_candidates'"),
        ("-params tau:2", None, "`tau`"),
        ("-params max_hold:0 -optimize", None, "`max_hold`"),
        ("--gym-packages no_such_package", None, "no_such_package"),
        ("-params seed:2", None, "--seed"),
        ("-params learning_rate:lin_1e-3", None, "needs quotes"),
        ("-i missing.zip", None, "valid path"),
        ("-i empty.zip", None, "truncated"),
        ("--trial-id 0", None, "--study-name"),
        ("--trial-id 0 --study-name mine", None, "does not exist"),
        ("-conf missing.yml", None, "missing.yml does not exist"),
        ("-conf mine.yml", "", "must map"),
        ("-conf mine.yml", "policy: MlpPolicy", "must map"),
        ("-conf mine.yml", CLEAN + "\ttau: 0.1", "line 7"),
        ("-conf mine.yml", CLEAN + "  buffer_size: 5", "'buffer_size' is repeated"),
        ("-conf mine.yml", CLEAN.replace("0.002", "0,002"), "`learning_rate`"),
        ("-conf mine.yml", CLEAN.replace("  n_timesteps: 30\n", ""), "`n_timesteps`"),
        ("-conf mine.yml", CLEAN.replace("default", "Hopper-v5"), "not found"),
        ("-conf mine.yml", CLEAN + "  policy_kwargs: dict(n_component=2)", "Did you mean 'n_components'"),
    ],
)
def test_a_mistake_gets_one_line(flags, file, message):
    Path("empty.zip").touch()
    Path("mine.yml").write_text(file or "")
    with pytest.raises(SystemExit) as exit_info:
        in_process(f"train {TINY} {flags}")
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert not list(Path().glob("logs/**/*.zip"))


@pytest.mark.parametrize(
    ("name", "package", "extra"),
    [("train", "rl_zoo3", "zoo"), ("all_plots", "seaborn", "plots"), ("record_video", "moviepy", "video")],
)
def test_a_missing_extra_is_named(name, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(SystemExit, match=rf"sb3_actor_expert\[{extra}\]"):
        in_process(name)


def test_help_does_not_wait_for_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", COMMAND, "--help"], capture_output=True, text=True, check=True
    )
    assert "record_video" in result.stdout
    assert "torch" not in result.stderr


def test_register_serves_another_launcher():
    script = "from sb3_actor_expert.zoo import register; from rl_zoo3.train import train; register(); train()"
    subprocess.run([sys.executable, "-c", script, *TINY.split()], check=True, capture_output=True)
    assert ActorExpert.load(saved()).num_timesteps == 40
