import copy
import inspect

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.sac.policies import SACPolicy

from sb3_actor_expert import NAF, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.actor_expert import ActorExpertPolicy
from sb3_actor_expert.actor_expert.effort import Preset
from sb3_actor_expert.common.policies import QPolicy
from tests.helpers import SpacesEnv, assert_same_weights, small

BAD = {
    "learning_rate": [-1, "1e-3", np.nan],
    "qf_learning_rate": [-1, "lin_1e-3"],
    "buffer_size": [0, 10.5],
    "learning_starts": [-1],
    "batch_size": [0, True, "64"],
    "max_hold": [0, 1.5],
    "recency": [-1],
    "constraint": ["clip"],
    "tau": [1.5],
    "gamma": [-0.1, 1.01],
    "train_freq": [0, (1.5, "step"), (1, "day")],
    "gradient_steps": [-2],
    "n_steps": [0],
    "action_noise": [0.1],
    "target_policy_noise": [-1],
    "uniform_steps": [np.inf],
    "compile": ["yes"],
    "seed": [-1],
    "stats_window_size": [0],
    "n_candidates": [0, 1e9],
    "n_uniform_candidates": [-1, 4],
    "pessimism": [-1, 2],
    "smoothing": [-1],
    "one_component_per_peak": [1],
    "target_update_interval": [0],
    "use_sde": [True],
    "replay_buffer_class": ["HerReplayBuffer"],
    "elite_fraction": [0, 1.1],
    "actor_batch_size": [0],
    "caution": [-1],
    "focus": [2],
    "averaging": [-1],
    "effort": ["max", None],
    "ascent_steps": [-1],
    "ascent_step_size": [-1],
    "normalize_ascent": ["false"],
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.zip"
    small().save(path)
    return path


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in BAD.items() for value in values])
def test_bad_values_are_refused_by_name(name, value, saved):
    with pytest.raises(ValueError, match=f"`{name}`"):
        small(**{name: value})
    with pytest.raises(ValueError, match=f"`{name}`"):
        ActorExpert.load(saved, **{name: value})


@pytest.mark.parametrize(
    ("algorithm", "kwargs"),
    [
        (ActorExpert, {"n_components": 0}),
        (ActorExpert, {"n_critics": 1.5}),
        (ActorExpert, {"n_bins": 3}),
        (ActorExpert, {"min_std": 0}),
        (ActorExpert, {"max_std": 0.001}),
        (ActorExpert, {"net_arch": 64}),
        (ActorExpert, {"net_arch": {"pi": [8], "vf": [8]}}),
        (ActorExpert, {"normalize_values": False}),
        (ActorExpert, {"optimizer_kwargs": {"lr": 1}}),
        (NAF, {"n_critics": 2}),
        (NAF, {"exploration_std": -1}),
        (QTOpt, {"n_samples": 1e9}),
        (WireFitting, {"n_wires": 1e9}),
    ],
    ids=str,
)
def test_bad_policy_kwargs_are_refused_by_name(algorithm, kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        small(algorithm, policy_kwargs=kwargs)


def test_misspelt_names(algorithm, tmp_path):
    with pytest.raises(TypeError, match="bach_size"):
        small(algorithm, bach_size=3)
    with pytest.raises(ValueError, match=r"'net_arc'.*'net_arch'"):
        small(algorithm, policy_kwargs={"net_arc": [8]})
    small(algorithm).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"'bach_size'.*'batch_size'"):
        algorithm.load(tmp_path / "model", bach_size=3)


def test_settings_that_cannot_learn_are_refused():
    with pytest.raises(ValueError, match="cannot learn"):
        small(ascent_steps=0, elite_fraction=1)
    with pytest.raises(ValueError, match="`policy`"):
        small(policy=SACPolicy)
    with pytest.raises(ValueError, match="`total_timesteps`"):
        small().learn(10.5)


@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(
    st.fixed_dictionaries(
        {
            name: st.integers(2, 5)
            for name in ("buffer_size", "batch_size", "train_freq", "gradient_steps", "n_steps", "n_candidates", "seed")
        }
    ),
    st.sampled_from([float, np.int64, np.float32]),
)
def test_whole_floats_and_numpy_scalars_act_as_integers(counts, kind):
    plain = small(learning_rate=0.125, policy_kwargs={"n_components": 3}, **counts).learn(16)
    converted = {name: kind(value) for name, value in counts.items()}
    other = small(learning_rate=np.float32(0.125), policy_kwargs={"n_components": kind(3)}, **converted).learn(kind(16))
    assert_same_weights(plain, other)


def test_the_callers_dicts_are_not_changed(algorithm):
    policy_kwargs = {"net_arch": [8], "normalize_images": False, "features_extractor_kwargs": {}, "optimizer_kwargs": {}}
    kwargs = {"policy_kwargs": policy_kwargs, "replay_buffer_kwargs": {"handle_timeout_termination": True}}
    before = copy.deepcopy(kwargs)
    algorithm("MlpPolicy", "Pendulum-v1", n_steps=3, **kwargs)
    algorithm("MultiInputPolicy", SpacesEnv(gym.spaces.Dict(x=gym.spaces.Discrete(2))), **kwargs)
    assert kwargs == before


@pytest.mark.parametrize(("cls", "shared"), [(ActorExpert, NAF), (ActorExpertPolicy, QPolicy)])
def test_the_constructors_spell_out_the_shared_arguments(cls, shared):
    def spelled_out(cls):
        parameters = inspect.signature(cls).parameters.values()
        return [(p.name, p.kind, None if p.name in (*Preset._fields, "n_steps") else p.default) for p in parameters]

    assert [argument for argument in spelled_out(cls) if argument in spelled_out(shared)] == spelled_out(shared)
