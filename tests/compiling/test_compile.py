import copy
import os
import pickle
import random
import subprocess
import sys
import threading
import types

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common.compilation import CompilationError, graph
from sb3_actor_expert.common.compilation.snapshot import watching_side_effects
from tests.helpers import IMAGE, Reach, SpacesEnv, small, weights

# Compiling takes a while, so tests of one shape run in one worker, which compiles it once
pytestmark = pytest.mark.xdist_group("compile")

# Adam turns a gradient that is only rounding error into a full step, unless its epsilon is large
STEADY = {"optimizer_kwargs": {"eps": 1e-3}}


def make(algorithm=ActorExpert, policy_kwargs=None, **kwargs):
    return small(algorithm, policy_kwargs=STEADY | (policy_kwargs or {}), uniform_steps=0, **kwargs)


def assert_close(first, second):
    th.testing.assert_close(weights(first), weights(second), atol=2e-4, rtol=1e-3)


@pytest.fixture
def uncompiled_graphs(monkeypatch):
    """Records graphs as usual, but runs them without Inductor, which takes most of the time."""
    monkeypatch.setattr(graph, "_compile", lambda recorded, inputs: recorded)


def test_compiled_equals_eager():
    # With some seeds, such as 0, rounding tips a tie in `share_a_peak`, and the runs part
    kwargs = {"learning_rate": lambda remaining: 1e-2 * remaining, "qf_learning_rate": 3e-3, "seed": 1}
    compiled = make(compile=True, **kwargs).learn(25)
    assert compiled._executor.compiled == {"apply_update", "explore"}
    assert_close(compiled, make(compile=False, **kwargs).learn(25))


def test_parts_a_constraint_and_logged_data_compile_together():
    def limit(obs, actions):
        return actions | {"move": actions["move"].minimum(obs[:, :1].abs())}

    def train(**kwargs):
        model = make(env=VecNormalize(make_vec_env("PositioningStage-v0")), constraint=limit, **kwargs)
        return model.add_demonstrations(lambda obs: {"axis": obs.argmax(), "move": -obs.max()}, 40).learn_offline(4).learn(14)

    compiled = train(compile=True)
    assert compiled._executor.compiled == {"apply_update", "explore"}
    assert_close(compiled, train(compile=False))


@pytest.mark.usefixtures("uncompiled_graphs")
def test_a_compiled_update_names_a_fault_of_a_new_constraint():
    model = make(compile=True, constraint=lambda _, actions: actions).learn(15)
    limit = th.tensor(2.0)
    model.constraint = lambda _, actions: actions.where(actions < limit + 1, th.nan)
    model.train(20)
    assert "apply_update" in model._executor.compiled
    limit.fill_(-1)
    with pytest.raises(ValueError, match="`constraint` holds NaN"):
        model.train(1)


def test_coefficients_and_new_models_share_the_compiled_code():
    make(compile=True).learn(15)
    n_kernels = len(graph._KERNELS)
    kwargs = {"gamma": 0.5, "tau": 0.3, "ascent_step_size": 0.01, "policy_kwargs": {"min_std": 0.3}, "seed": 1}
    compiled = make(compile=True, **kwargs).learn(15).learn(15)
    assert len(graph._KERNELS) == n_kernels
    assert_close(compiled, make(compile=False, **kwargs).learn(15).learn(15))


def test_the_optimizers_show_the_current_rates():
    model = make(compile=True).learn(15)
    model.lr_schedule, model.qf_learning_rate = lambda _: 0.25, 0.5
    model.train(1)
    assert [network.optimizer.param_groups[0]["lr"] for network in (model.actor, model.critic)] == [0.25, 0.5]


def test_files_cross_compile_modes(tmp_path):
    models = {}
    for first, second in [(True, False), (False, True)]:
        make(compile=first).learn(15).save(tmp_path / "model")
        models[first] = ActorExpert.load(tmp_path / "model", gym.make("Pendulum-v1"), device="cpu", compile=second).learn(15)
    assert_close(models[True], models[False])
    assert (
        models[True].critic.optimizer.state_dict()["param_groups"]
        == models[False].critic.optimizer.state_dict()["param_groups"]
    )


def test_every_algorithm_records_faithfully(algorithm, uncompiled_graphs, monkeypatch):
    monkeypatch.setattr("sb3_actor_expert.common.precision.HAS_BFLOAT16", False)  # It would magnify rounding

    def train(compile):
        env = SpacesEnv(spaces.Dict(image=IMAGE, mode=spaces.Discrete(3), joints=spaces.Box(-1, 1, (2,))))
        return make(algorithm, env=env, policy="MultiInputPolicy", compile=compile).learn(14)

    assert_close(train(True), train(False))


@pytest.mark.parametrize(
    "kwargs",
    [{"n_steps": 3}, {"env": Reach(), "policy": "MultiInputPolicy", "replay_buffer_class": HerReplayBuffer}],
    ids=["n-step", "HER"],
)
def test_other_buffers_record_faithfully(kwargs, uncompiled_graphs):
    compiled, eager = (make(compile=compile, learning_starts=20, **kwargs).learn(30) for compile in (True, False))
    assert "apply_update" in compiled._executor.compiled
    assert_close(compiled, eager)


def setting(name, value):
    return lambda model: setattr(model, name, value)


def edit_group(model):
    model.actor.optimizer.param_groups[0]["eps"] = 1e3


def reload_optimizer(model):
    model.actor.optimizer.load_state_dict(make(seed=3).learn(12).actor.optimizer.state_dict())


def replace_layer(model):
    model.critic.activations[0] = th.nn.Tanh()


CHANGES = {
    "n_candidates": setting("n_candidates", 9),
    "elite_fraction": setting("elite_fraction", 0.25),
    "batch_size": setting("batch_size", 8),
    "tau": setting("tau", 1),
    "set_parameters": lambda model: model.set_parameters(make(seed=3).learn(12).get_parameters()),
    "load_from_vector": lambda model: model.policy.load_from_vector(0.9 * model.policy.parameters_to_vector()),
    "freezing": lambda model: model.actor.net[0].requires_grad_(False),
    "optimizer group": edit_group,
    "optimizer state": reload_optimizer,
    "module attribute": lambda model: setattr(model.actor.net[1], "eps", 5.0),
    "module": replace_layer,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_the_middle_of_learn_takes_effect(name, uncompiled_graphs):
    def train(compile, change=CHANGES[name]):
        model = make(compile=compile, learning_rate=1e-2)

        def callback(*_):
            if model.num_timesteps == 14:
                change(model)
            return True

        return model.learn(27, callback)

    compiled, eager = train(True), train(False)
    assert "apply_update" in compiled._executor.compiled
    assert_close(compiled, eager)
    with pytest.raises(AssertionError):
        assert_close(eager, train(False, change=lambda model: None))


class Configured(FlattenExtractor):
    class_scale = 1.0

    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.config, self.scales = types.SimpleNamespace(scale=1.0), np.ones(1)

    def forward(self, obs):
        return obs * (self.class_scale * self.config.scale * float(self.scales[0]))


@pytest.mark.parametrize("where", ["class", "object", "array"])
def test_a_custom_modules_settings_are_watched(where, uncompiled_graphs, monkeypatch):
    def train(compile):
        monkeypatch.setattr(Configured, "class_scale", 1.0)
        model = make(compile=compile, learning_rate=1e-2, policy_kwargs={"features_extractor_class": Configured}).learn(14)
        extractor = model.actor.features_extractor
        if where == "class":
            Configured.class_scale = 5.0
        elif where == "object":
            extractor.config.scale = 5.0
        else:
            extractor.scales[0] = 5.0
        return model.learn(4, reset_num_timesteps=False)

    assert_close(train(True), train(False))


def test_unfreezing_between_calls_of_learn(uncompiled_graphs, tmp_path):
    def train(compile):
        model = make(compile=compile)
        model.actor.net[0].requires_grad_(False)
        model.learn(15).actor.requires_grad_(True)
        model.learn(25).save(tmp_path / "model")
        return ActorExpert.load(tmp_path / "model", device="cpu")

    assert_close(train(True), train(False))


def test_a_model_that_changes_at_every_step_is_not_recorded_at_every_step(uncompiled_graphs, monkeypatch):
    def train(compile):
        model = make(compile=compile).learn(15)
        return model.learn(30, lambda *_: CHANGES["load_from_vector"](model) or True, reset_num_timesteps=False)

    recordings, record = [], graph._record
    monkeypatch.setattr(graph, "_record", lambda *args: recordings.append(1) or record(*args))
    assert_close(train(True), train(False))
    assert len(recordings) == 2  # The update, and acting


def test_a_hook_that_is_added_later_is_called(uncompiled_graphs, monkeypatch):
    monkeypatch.setattr("sb3_actor_expert.common.algorithm.execution.AUTO_COMPILE_UPDATES", 0)
    model, calls = make().learn(15), []
    model.critic.layers[0].weight.register_hook(calls.append)
    with pytest.warns(UserWarning, match="hook"):
        model.train(3)
    assert len(calls) == 3


def test_a_buffer_with_its_keys_in_another_order(uncompiled_graphs):
    def train(compile):
        env = SpacesEnv(spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=spaces.Box(5, 9, (2,))))
        model = make(env=env, policy="MultiInputPolicy", compile=compile).learn(15)
        buffer = model.replay_buffer
        buffer.observations, buffer.next_observations = (
            dict(reversed(parts.items())) for parts in (buffer.observations, buffer.next_observations)
        )
        return model.learn(5, reset_num_timesteps=False)

    assert_close(train(True), train(False))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))], ids=["copy", "pickle"])
def test_a_copy_of_a_compiled_model_trains_alone(duplicate, uncompiled_graphs):
    model = make(env=SpacesEnv(), compile=True).learn(15)
    twin, before = duplicate(model), weights(model)
    twin.set_random_seed(1)
    twin.train(3)
    th.testing.assert_close(weights(model), before, rtol=0, atol=0)
    model.set_random_seed(1)
    model.train(3)
    assert_close(twin, model)


@pytest.mark.parametrize(
    ("kwargs", "steps", "compiles"),
    [({}, 4500, False), ({}, 5500, True), ({"train_freq": 2}, 5500, False), ({"gradient_steps": 3}, 2000, True)],
)
def test_auto_counts_the_planned_updates(kwargs, steps, compiles, uncompiled_graphs, capsys):
    model = make(verbose=1, **kwargs)
    model.learn(steps, callback=lambda *_: model.num_timesteps < 16)
    assert bool(model._executor.compiled) == compiles
    assert capsys.readouterr().out.count("Compiling") == compiles


def test_auto_counts_the_updates_done(uncompiled_graphs):
    model = make().learn(12)
    model._n_updates = 10_000
    assert model.learn(12)._executor.compiled


class Branching(FlattenExtractor):
    def forward(self, obs):
        return obs if obs.sum() > 0 else -obs


class ThroughNumPy(FlattenExtractor):
    def forward(self, obs):
        return th.as_tensor(obs.numpy() * 2)


class Counting(FlattenExtractor):
    calls = 0

    def forward(self, obs):
        self.calls += 1
        return obs * min(self.calls / 20, 1)


class Remembering(FlattenExtractor):
    def forward(self, obs):
        self.last_input = obs
        return obs


class Hooked(FlattenExtractor):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.flatten.register_forward_hook(lambda module, inputs, output: 2 * output)


class Jittering(FlattenExtractor):
    def forward(self, obs):
        return obs + random.random()


@pytest.mark.parametrize(
    "policy_kwargs",
    [
        *(
            {"features_extractor_class": extractor}
            for extractor in (Branching, ThroughNumPy, Counting, Jittering, Remembering, Hooked)
        ),
        {"optimizer_class": th.optim.SGD, "optimizer_kwargs": {"momentum": 0.9}},
    ],
    ids=lambda kwargs: next(iter(kwargs.values())).__name__,
)
def test_what_cannot_compile_trains_eagerly_or_raises(policy_kwargs, monkeypatch, uncompiled_graphs):
    monkeypatch.setattr("sb3_actor_expert.common.algorithm.execution.AUTO_COMPILE_UPDATES", 0)
    with pytest.warns(UserWarning, match="eagerly") as caught:
        model = make(policy_kwargs=policy_kwargs).learn(15)
    assert len(caught) == 1
    assert_close(model, make(policy_kwargs=policy_kwargs, compile=False).learn(15))
    with pytest.raises(CompilationError):
        make(policy_kwargs=policy_kwargs, compile=True).learn(15)


def test_auto_works_without_a_compiler(tmp_path):
    script = """
from sb3_actor_expert import NAF
model = NAF("MlpPolicy", "Pendulum-v1", learning_starts=5, device="cpu")
model.learn(1e6, callback=lambda *_: model.num_timesteps <= 20)
assert model._n_updates == 15
"""
    env = os.environ | {"CXX": str(tmp_path / "missing"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True, check=True)
    assert result.stderr.count("Training eagerly") == 1
    assert "C++ compiler" in result.stderr


def test_another_threads_draws_are_not_taken_for_a_custom_modules():
    class Custom(th.nn.Linear):
        pass

    drawer = threading.Thread(target=np.random.random)
    with watching_side_effects(Custom(1, 1)) as had_side_effects:
        drawer.start()
        drawer.join(0.2)
        assert not had_side_effects()
        np.random.random()
        assert had_side_effects()
    drawer.join()


@pytest.mark.parametrize(
    "private",
    [
        "torch._inductor.standalone_compile",
        "torch.fx.experimental.proxy_tensor.make_fx",
        "sb3_actor_expert.common.compilation.snapshot._MODULE_HOOKS",
    ],
)
def test_a_torch_whose_private_parts_have_changed_trains_eagerly(private, monkeypatch):
    expected, model = small(compile=False).learn(14), small()
    monkeypatch.setattr("sb3_actor_expert.common.algorithm.execution.AUTO_COMPILE_UPDATES", 1)
    monkeypatch.setattr(private, None)
    with pytest.warns(UserWarning, match="Training eagerly"):
        model.learn(14)
    th.testing.assert_close(weights(model), weights(expected), rtol=0, atol=0)
