import math

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.noise import NormalActionNoise

from tests.helpers import ALGORITHMS, IMAGE, SpacesEnv, sample, small

ACTION_SPACES = {
    "asymmetric": spaces.Box(np.float32([0.1, -7.3]), np.float32([0.7, 1e4])),
    "float64": spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
    "scalar": spaces.Box(-1, 2, ()),
    "matrix": spaces.Box(-1, 2, (2, 3)),
    "100 dimensions": spaces.Box(-1, 1, (100,)),
    "low == high": spaces.Box(np.float32([0, 2]), np.float32([1, 2])),
}
OBSERVATION_SPACES = {
    "float64": ("MlpPolicy", spaces.Box(-1e70, 1e70, (2, 2), np.float64)),
    "integers": ("MlpPolicy", spaces.Box(0, 9, (2,), np.int64)),
    "discrete": ("MlpPolicy", spaces.Discrete(4)),
    "multi-discrete": ("MlpPolicy", spaces.MultiDiscrete([2, 3])),
    "multi-binary": ("MlpPolicy", spaces.MultiBinary(3)),
    "image": ("CnnPolicy", IMAGE),
    "dict": ("MultiInputPolicy", spaces.Dict(image=IMAGE, mode=spaces.Discrete(3), joints=spaces.Box(-1, 1, (2,)))),
}


def check_trains(model, env):
    model.learn(14)
    assert model._n_updates == 4
    obs = sample(env.observation_space, 3)
    for deterministic in (True, False):
        actions, _ = model.predict(obs, deterministic=deterministic)
        assert all(env.action_space.contains(np.asarray(action)) for action in actions)
    values = model.q_values(obs, actions)
    assert values.shape == (3,)
    assert np.isfinite(values).all()


@pytest.mark.parametrize("name", ACTION_SPACES)
def test_action_spaces(algorithm, name):
    env = SpacesEnv(action_space=ACTION_SPACES[name])
    check_trains(small(algorithm, env, uniform_steps=0), env)


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_observation_spaces(algorithm, name):
    policy, space = OBSERVATION_SPACES[name]
    env = SpacesEnv(space)
    check_trains(small(algorithm, env, policy, uniform_steps=0), env)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(name=spaces.Text(3)),
        spaces.Tuple([]),
        spaces.Box(0, 5, (1,), np.int64),
        spaces.Box(-np.inf, np.inf, (1,)),
        spaces.Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)),
    ],
    ids=str,
)
def test_unusable_action_spaces_name_the_wrapper(algorithm, space):
    with pytest.raises(AssertionError, match="TransformAction"):
        small(algorithm, SpacesEnv(action_space=space))


@st.composite
def boxes(draw):
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    shape = draw(st.sampled_from([(1,), (3,), (2, 2)]))
    ends = np.array(draw(st.lists(st.floats(-1e6, 1e6), min_size=2 * math.prod(shape), max_size=2 * math.prod(shape))), dtype)
    low, high = np.sort(ends.reshape(2, *shape), axis=0)
    return spaces.Box(low, high, dtype=dtype)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(ALGORITHMS), boxes(), boxes(), st.integers(1, 9), st.integers(1, 3))
def test_any_box_trains_and_holds_every_action(algorithm, observation_space, action_space, batch_size, n_steps):
    env = SpacesEnv(observation_space, action_space)
    # Noise this large puts actions on the very edge, where rounding can leave the Box
    noise = NormalActionNoise(np.zeros(action_space.shape), np.full(action_space.shape, 10))
    check_trains(small(algorithm, env, batch_size=batch_size, n_steps=n_steps, action_noise=noise), env)
