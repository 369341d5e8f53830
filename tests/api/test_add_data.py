"""Logged transitions on their way into a model."""

import sys

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.save_util import load_from_pkl
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert.common.data.buffers import count_transitions
from sb3_actor_expert.envs import SpacesOnly
from tests.helpers import IMAGE, Chain, SpacesEnv, small

PLANT = SpacesOnly(spaces.Box(-np.inf, np.inf, (2,)), spaces.Box(10, 20, (1,)))


def log(n=6):
    """Row i goes from state i to i + 1. Row 2 terminates."""
    states = np.arange(n + 1.0).repeat(2).reshape(-1, 2)
    return {
        "observations": states[:-1].copy(),
        "actions": np.linspace(10, 20, n)[:, None],
        "rewards": np.arange(n) + 1.0,
        "next_observations": states[1:].copy(),
        "terminations": np.arange(n) == 2,
        "truncations": np.zeros(n, bool),
    }


def stored(model):
    names = ("observations", "actions", "rewards", "next_observations", "dones", "timeouts")
    return {name: getattr(model.logged_buffer, name) for name in names}


def test_data_is_scaled_and_appended_and_outlasts_the_replay_buffer():
    model = small(env=PLANT, buffer_size=4).add_data(log()).add_data(log(3))
    buffer = model.logged_buffer
    assert buffer.actions.ravel() == pytest.approx([-1, -0.6, -0.2, 0.2, 0.6, 1, -1, 0, 1])
    assert model.add_data(log(2)).logged_buffer.rewards.ravel().tolist() == [1, 2, 3, 4, 5, 6, 1, 2, 3, 1, 2]
    assert np.shares_memory(model.logged_buffer.rewards, buffer.rewards)  # It was not copied again
    assert buffer.dones.ravel().nonzero()[0].tolist() == [2, 5, 8] and buffer.timeouts.ravel().nonzero()[0].tolist() == [5]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: {key: column.tolist() for key, column in data.items()},
        lambda data: {key: column.astype(object) for key, column in data.items()},
        lambda data: {key: column.reshape(6, -1).astype(np.float32) for key, column in data.items()},
        lambda data: data | {"actions": data["actions"][:, 0], "infos": [{}] * 6},
        lambda data: data | {"actions": data["actions"] + np.array([-1e-6, 0, 0, 0, 0, 1e-3])[:, None]},
        lambda data: data | {"truncations": data["terminations"].astype(int)},
    ],
    ids=["lists", "objects", "columns", "flat", "rounding", "both ends"],
)
def test_data_as_people_keep_it_gives_the_same_rows(change):
    np.testing.assert_equal(stored(small(env=PLANT).add_data(change(log()))), stored(small(env=PLANT).add_data(log())))


def with_row(key, value):
    rows = list(log()[key])
    return log() | {key: [*rows[:4], value, *rows[5:]]}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({key: column for key, column in log().items() if key != "truncations"}, "lacks the key 'truncations'"),
        (log() | {"observations": np.zeros((6, 3))}, r"Row 0 of observations has the shape \(3,\)"),
        (log() | {"actions": np.full(5, 15)}, "actions has 5 rows, but rewards has 6"),
        (with_row("next_observations", [1.0]), "Row 4 of next_observations must be numbers"),
        (with_row("next_observations", [1, np.inf]), "Row 4 of next_observations holds NaN"),
        (with_row("observations", [1, 1e50]), "Row 4 of observations holds a number beyond"),
        (with_row("rewards", np.nan), "Row 4 of rewards holds NaN"),
        (with_row("rewards", None), "Row 4 of rewards holds NaN"),
        (with_row("rewards", "n/a"), "Row 4 of rewards must be numbers"),
        (with_row("actions", [20.1]), "Row 4 of actions is outside"),
        (with_row("terminations", 0.5), "Row 4 of terminations must hold whole numbers"),
        ({key: column[:0] for key, column in log().items()}, "no rows"),
        ([1, 2], "`data` must be a dict"),
    ],
)
def test_bad_data_is_named_and_nothing_is_added(data, message):
    model = small(env=PLANT).add_data(log())
    with pytest.raises(ValueError, match=message):
        model.add_data(data)
    assert count_transitions(model.logged_buffer) == 6


def test_files(tmp_path):
    np.savez_compressed(tmp_path / "my log", **log())
    expected = stored(small(env=PLANT).add_data(log()))
    for source in (tmp_path / "my log.npz", str(tmp_path / "my log"), np.load(tmp_path / "my log.npz")):
        np.testing.assert_equal(stored(small(env=PLANT).add_data(source)), expected)

    (tmp_path / "log.csv").write_text("1,2\n")
    np.savez(tmp_path / "pickled", **log() | {"observations": {"angle": 1}})
    for name, error, message in [
        ("log.csv", ValueError, "not a saved .npz"),
        ("pickled.npz", ValueError, "'observations' must be an array of numbers"),
        ("absent.npz", FileNotFoundError, "absent.npz"),
    ]:
        with pytest.raises(error, match=message):
            small(env=PLANT).add_data(str(tmp_path / name))


def test_a_file_with_parts(tmp_path):
    plant = SpacesOnly(
        spaces.Dict(at=PLANT.observation_space), spaces.Tuple([PLANT.action_space, spaces.Discrete(2, start=7)])
    )
    names = {"observations": "observations/at", "next_observations": "next_observations/at", "actions": "actions/0"}
    np.savez(tmp_path / "log", **{names.get(key, key): column for key, column in log().items()}, **{"actions/1": [7, 8] * 3})
    model = small(env=plant, policy="MultiInputPolicy").add_data(tmp_path / "log.npz").learn_offline(2)
    assert model.logged_buffer.actions[-1, 0].tolist() == [1, 1]


def test_n_step_returns_stop_at_ends_and_at_gaps(monkeypatch):
    monkeypatch.setattr("sb3_actor_expert.common.data.favouring.BEST_OVER_WORST", 1.0)
    data = {key: np.delete(column, 5, axis=0) for key, column in log(8).items()}
    model = small(env=PLANT, n_steps=3, gamma=0.5).add_data(data).learn_offline(1)
    batch = model._sample(200)
    returns = dict(zip(batch.observations[:, 0].tolist(), batch.rewards.flatten().tolist(), strict=True))
    assert returns == {0: 1 + 1 + 0.75, 1: 2 + 1.5, 2: 3, 3: 4 + 2.5, 4: 5, 6: 7 + 4, 7: 8}


@pytest.mark.parametrize("optimize", [False, True])
def test_a_full_buffer_of_several_environments_keeps_its_episodes(optimize):
    env = make_vec_env(lambda: Chain([1, 2, 3, 4, 5], terminates=True), 3)
    memory = {"optimize_memory_usage": optimize, "replay_buffer_kwargs": {"handle_timeout_termination": False}}
    source = SAC("MlpPolicy", env, buffer_size=18, learning_starts=100, **memory).learn(24).replay_buffer
    buffer = small(env=Chain([0] * 5, True)).add_data(source).logged_buffer
    assert buffer.rewards.ravel().tolist() == [3, 4, 5, 1, 2, 3][optimize:] * 3
    assert buffer.dones.ravel().tolist() == [0, 0, 1, 0, 0, 1][optimize:] * 3
    assert buffer.timeouts.ravel().tolist() == [0, 0, 0, 0, 0, 1][optimize:] * 3
    assert buffer.actions[-1, 0] == pytest.approx(source.actions[1, 2], abs=1e-6)


def test_a_buffer_of_unscaled_actions_is_refused():
    source = small(env=PLANT).replay_buffer
    source.add(np.zeros(2), np.zeros(2), np.array([15]), 0, False, [{}])
    with pytest.raises(ValueError, match=r"Row 0 of actions .*scaled to \[-1, 1\]"):
        small(env=PLANT).add_data(source)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    data = log()
    episode = minari.data_collector.EpisodeBuffer(
        observations=np.float32([*data["observations"][:3], [3, 3]]),
        actions=np.float32(data["actions"][:3]),
        **{key: list(data[key][:3]) for key in ("rewards", "terminations", "truncations")},
    )
    both_spaces = {"observation_space": PLANT.observation_space, "action_space": PLANT.action_space}
    dataset = minari.create_dataset_from_buffers("plant/log-v0", [episode, episode], **both_spaces)
    expected = stored(small(env=PLANT).add_data({key: np.concatenate([column[:3]] * 2) for key, column in data.items()}))
    for source in (dataset, "plant/log-v0"):
        np.testing.assert_equal(stored(small(env=PLANT).add_data(source)), expected)
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(ImportError, match=r"sb3_actor_expert\[minari\]"):
        small(env=PLANT).add_data("plant/log-v0")


@pytest.mark.parametrize("normalize", [False, True])
def test_demonstrations_are_in_the_environments_units(normalize):
    env = make_vec_env("Pendulum-v1", 2, seed=0, env_kwargs={"max_episode_steps": 10})
    model = small(env=VecNormalize(env, clip_obs=0.1) if normalize else env).add_demonstrations(lambda obs: 2 * obs[0], 29)
    buffer = model.logged_buffer
    np.testing.assert_allclose(buffer.actions[:, 0, 0], buffer.observations[:, 0, 0], atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(buffer.next_observations[:, 0, :2], axis=1), 1, atol=1e-5)
    assert np.abs(buffer.next_observations - buffer.observations)[:, 0, :2].max() < 0.5  # None is that of a reset
    assert buffer.timeouts.ravel().nonzero()[0].tolist() == [9, 14, 24, 29]
    if normalize:
        np.testing.assert_allclose(model.get_env().obs_rms.mean, buffer.observations.mean(axis=(0, 1)), atol=1e-3)
        assert model.get_env().norm_obs and model._sample(8).observations.abs().max() <= 0.1001


def test_a_model_demonstrates_under_its_own_normalization():
    env = VecNormalize(make_vec_env("Pendulum-v1"))
    teacher = SAC("MlpPolicy", env, buffer_size=100).learn(50)
    env.training = False
    buffer = small(env=env).add_demonstrations(teacher, 5).logged_buffer
    expected, _ = teacher.predict(env.normalize_obs(buffer.observations[:, 0]), deterministic=True)
    np.testing.assert_allclose(2 * buffer.actions[:, 0], expected, atol=1e-5)


def test_a_controller_sees_images_as_the_environment_gives_them():
    shapes = set()
    model = small(env=SpacesEnv(IMAGE), policy="CnnPolicy").add_demonstrations(lambda obs: shapes.add(obs.shape) or 0, 3)
    assert shapes == {IMAGE.shape} and model.logged_buffer.observations.shape == (3, 1, 1, 36, 36)


@pytest.mark.parametrize(("action", "message"), [([3.0], "is outside"), ([np.nan], "holds NaN"), ([0, 0], "must be numbers")])
def test_a_controllers_bad_action_never_reaches_the_plant(action, message):
    env = SpacesEnv()
    model = small(env=env)
    with pytest.raises(ValueError, match=f"Row 4 of the controller's actions {message}"):
        model.add_demonstrations(lambda _: action if env.steps == 4 else [0], 10)
    assert env.steps == 4 and model.logged_buffer is None


def test_demonstrations_with_parts_pass_the_constraint():
    model = small(env="PositioningStage-v0", constraint=lambda _, actions: actions | {"move": actions["move"].clip(max=0.5)})
    model.add_demonstrations(lambda _: {"axis": 2, "move": 1.0}, 3)
    assert model.logged_buffer.actions[:, 0].tolist() == [[0.5, 2]] * 3


def test_her_relabels_logged_goals_within_their_episodes():
    model = small(env=gym.make("Reach-v0"), policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer)
    model.add_demonstrations(lambda _: np.full(2, 0.05), 50).learn_offline(1)
    batch = model._sample(100)
    ahead = (batch.observations["desired_goal"] - batch.observations["observation"])[20:]
    assert ahead.min() >= 0 and ahead.max() < 0.201 and (batch.rewards == 0).any()
    assert model.learn(30)._n_updates == 21


def test_added_data_is_saved_with_the_replay_buffer(tmp_path):
    model, other = small(env=PLANT).add_data(log()), small(env=PLANT)
    model.save_replay_buffer(tmp_path / "buffer")
    other.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_equal(stored(other), stored(model))
    assert count_transitions(small(env=PLANT).add_data(load_from_pkl(tmp_path / "buffer")).logged_buffer) == 6
