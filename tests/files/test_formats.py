"""Files of every release open whole, whatever the defaults have become."""

import copy
import inspect
import io
import json

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.actor_expert import Actor, ActorExpertPolicy
from sb3_actor_expert.common.networks import HiddenLayerExtractor
from tests.fixtures import golden
from tests.fixtures.write import FOLDER, MODELS, N_UPDATES
from tests.helpers import ALGORITHMS, IMAGE, PRESETS, SpacesEnv, assert_same_weights, small

FILES = [
    pytest.param(folder, name, id=f"{folder.name}/{name}") for folder in sorted(FOLDER.glob("format_*")) for name in MODELS
]
#: For each default that is no number or flag, another value
OTHER_DEFAULTS = {"net_arch": [5], "activation_fn": nn.Tanh, "optimizer_class": th.optim.RMSprop}


def algorithm_of(name):
    return next((cls for cls in ALGORITHMS if cls.name == name), ActorExpert)


def expectation(folder, name):
    expected = json.loads((folder / "expected.json").read_text())[name]
    obs = expected["obs"]
    obs = {key: np.array(part) for key, part in obs.items()} if isinstance(obs, dict) else np.array(obs)
    return obs, expected["actions"], expected["values"]


def change_every_default(monkeypatch, algorithm):
    """As a later release might. None stays, unless it stands for the widths."""

    def other(name, value):
        if isinstance(value, bool):
            return not value
        return value * 2 + 1 if isinstance(value, int | float) else OTHER_DEFAULTS.get(name, value)

    for cls in (*algorithm.__mro__, *algorithm.policy_aliases["MlpPolicy"].__mro__):
        if cls.__module__.startswith("sb3_actor_expert") and "__init__" in vars(cls):
            constructor = inspect.unwrap(cls.__init__)
            defaults = {name: p for name, p in inspect.signature(constructor).parameters.items() if p.default is not p.empty}
            changed = {name: other(name, p.default) for name, p in defaults.items()}
            keywords = {name: changed.pop(name) for name, p in defaults.items() if p.kind == p.KEYWORD_ONLY}
            monkeypatch.setattr(constructor, "__defaults__", tuple(changed.values()))
            monkeypatch.setattr(constructor, "__kwdefaults__", keywords)
    monkeypatch.setattr("sb3_actor_expert.common.base.DEFAULT_RATE", 0.5)


@pytest.mark.parametrize(("folder", "name"), FILES)
def test_released_files_open_whole(folder, name):
    obs, actions, values = expectation(folder, name)
    model = algorithm_of(name).load(folder / f"{name}.zip", device="cpu")
    alone = [(type(model.policy), folder / f"{name}.pt"), (Actor, folder / f"{name}.actor.pt")]
    for loaded in (model, *(cls.load(path, device="cpu") for cls, path in alone if path.exists())):
        np.testing.assert_allclose(loaded.predict(obs, deterministic=True)[0], actions, atol=1e-4)
    np.testing.assert_allclose(model.q_values(obs, actions), values, atol=1e-4, rtol=1e-4)

    model.set_env(SpacesEnv(model.observation_space, model.action_space))
    if name in [cls.name for cls in ALGORITHMS]:
        model.load_replay_buffer(folder / "buffer.pkl")
        assert model.replay_buffer.size() == 30
    model.learn(5, reset_num_timesteps=False)
    for network in model.policy.trained_networks().values():
        assert {int(state["step"]) for state in network.optimizer.state.values()} == (
            {N_UPDATES + 5} if name != "cnn" else set()
        )


@pytest.mark.parametrize(("folder", "name"), FILES)
def test_files_do_not_notice_new_defaults(folder, name, monkeypatch):
    def load_and_train():
        model = algorithm_of(name).load(folder / f"{name}.zip", device="cpu")
        model.set_env(SpacesEnv(model.observation_space, model.action_space))
        model.set_random_seed(1)
        return model.learn(3, reset_num_timesteps=False)

    before = load_and_train()
    change_every_default(monkeypatch, algorithm_of(name))
    assert_same_weights(load_and_train(), before)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format_*/frames.pkl")), ids=lambda path: path.parent.name)
def test_a_released_buffer_of_frames_opens_whole(path):
    model, images = small(env=SpacesEnv(IMAGE), policy="CnnPolicy"), copy.deepcopy(IMAGE)
    model.load_replay_buffer(path)
    images.seed(0)
    expected = np.stack([images.sample() for _ in range(4)]).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(model.replay_buffer.observations[:3, 0], expected[:3])
    np.testing.assert_array_equal(model.replay_buffer.next_observations[:3, 0], expected[1:])
    assert model.learn(12).replay_buffer.full


def test_a_lambda_saved_by_another_python_must_be_passed_again():
    path = FOLDER / "format_1" / "lambda.zip"  # Python 3.11 saved it, with a lambda as its rate
    with pytest.raises(ValueError, match=r'Python 3\.11.*custom_objects=\{"learning_rate": \.\.\.\}'):
        ActorExpert.load(path)
    model = ActorExpert.load(path, gym.make("Pendulum-v1"), custom_objects={"learning_rate": lambda left: 1e-3 * left})
    assert model.predict(np.ones(3), deterministic=True)[0] == pytest.approx(-1.29267, abs=1e-4)
    assert model.learn(15)._n_updates > N_UPDATES
    assert ActorExpert.load(path, learning_rate=0.5).lr_schedule(1) == 0.5


def test_a_lambda_saved_by_this_python_opens():
    file = io.BytesIO()
    small(learning_rate=lambda left: 0.25 * left).save(file)
    assert ActorExpert.load(file).lr_schedule(0.5) == 0.125


def test_set_parameters_takes_a_released_file():
    folder = FOLDER / "format_1"
    obs, actions, _ = expectation(folder, "defaults")
    model = ActorExpert("MlpPolicy", "Pendulum-v1", buffer_size=1, device="cpu")
    model.set_parameters(str(folder / "defaults.zip"))
    np.testing.assert_allclose(model.predict(obs, deterministic=True)[0], actions, atol=1e-4)
    assert model.policy.n_transitions == N_UPDATES


def test_a_new_file_does_not_notice_new_defaults(algorithm, monkeypatch):
    model, file = algorithm("MlpPolicy", "Pendulum-v1", buffer_size=1), io.BytesIO()
    model.save(file)
    change_every_default(monkeypatch, algorithm)
    loaded = algorithm.load(file, policy_kwargs={})
    assert loaded.policy._get_constructor_parameters() == model.policy._get_constructor_parameters()
    assert loaded.lr_schedule(1) == model.lr_schedule(1)


class FixedPolicy(ActorExpertPolicy):
    """The way that SB3's guide customizes a policy."""

    def __init__(self, observation_space, action_space, lr_schedule):
        super().__init__(observation_space, action_space, lr_schedule, net_arch=[7], n_bins=None)


def test_a_subclass_that_fixes_arguments_keeps_the_other_defaults(monkeypatch):
    file = io.BytesIO()
    ActorExpert(FixedPolicy, "Pendulum-v1", buffer_size=1).save(file)
    change_every_default(monkeypatch, ActorExpert)
    policy = ActorExpert.load(file).policy
    assert (policy.net_arch, policy.n_bins, policy.min_std) == ([7], None, 0.1)


def test_the_default_extractor_is_saved(monkeypatch):
    file = io.BytesIO()
    small().save(file)
    monkeypatch.setattr(ActorExpertPolicy, "default_features_extractor", HiddenLayerExtractor)
    assert type(ActorExpert.load(file).critic.features_extractor) is FlattenExtractor


@pytest.mark.parametrize("preset", PRESETS)
def test_the_posters_algorithms_train_as_released(preset):
    th.testing.assert_close(golden.trained_weights(preset), th.load(golden.PATH)[preset], atol=1e-4, rtol=1e-3)
