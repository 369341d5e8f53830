"""Action spaces with several parts, or discrete ones."""

import io

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_actor_expert import NAF, PICNN, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.common import structure
from sb3_actor_expert.common.actions.hybrid import make_actions
from sb3_actor_expert.common.actions.search import gradient
from sb3_actor_expert.export import export_onnx
from tests.helpers import Reach, SpacesEnv, small

KNOBS = spaces.Box(np.float32([[0, -5]]), np.float32([[2, 5]]))
MIXED = spaces.Dict(gear=spaces.Discrete(4, start=-1), knobs=KNOBS, valves=spaces.MultiBinary(3))
SPACES = {
    "dict": MIXED,
    "tuple": spaces.Tuple([spaces.MultiDiscrete([2, 5], start=[3, -2]), spaces.Box(-1, 3, (), np.float64)]),
    "nested": spaces.Dict(arm=spaces.Tuple([KNOBS, spaces.Discrete(1)]), lights=spaces.MultiBinary((2, 2))),
    "discrete": spaces.Discrete(3, start=5),
    "multi_discrete": spaces.MultiDiscrete([[2, 3], [4, 2]], dtype=np.int32),
    "multi_binary": spaces.MultiBinary(20),
    "boxes": spaces.Dict(left=KNOBS, right=spaces.Box(1, 2, (1,))),
}
each_space = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


@each_space
def test_scaling_can_be_undone(space):
    actions = make_actions(space)
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        for scaled in (actions.scale(action), th.as_tensor(actions.scale(action))):
            restored = structure.map_parts(np.asarray, actions.unscale(scaled))
            assert space.contains(restored)
            assert spaces.flatten(space, restored) == pytest.approx(spaces.flatten(space, action), abs=1e-5)


@each_space
@pytest.mark.parametrize("algorithm", [ActorExpert, QTOpt])
def test_training_predicting_and_saving(algorithm, space):
    env = make_vec_env(lambda: SpacesEnv(action_space=space), 2)  # It fails on an action outside the space
    model, file = small(algorithm, env).learn(30), io.BytesIO()
    evaluate_policy(model, env, 2, deterministic=False)
    model.save(file)
    loaded, obs = algorithm.load(file), env.reset()
    action, batch = loaded.predict(obs[1], deterministic=True)[0], model.predict(obs, deterministic=True)[0]
    assert space.contains(action)
    assert spaces.flatten(space, action) == pytest.approx(spaces.flatten(space, batch[1]), abs=1e-5)
    assert model.q_values(obs, batch)[1] == pytest.approx(loaded.q_values(obs[1], action), abs=1e-5)


def test_subprocesses_take_the_actions():
    env = make_vec_env("PositioningStage-v0", 2, vec_env_cls=SubprocVecEnv, vec_env_kwargs={"start_method": "fork"})
    stored = small(env=env).learn(36).replay_buffer
    env.close()
    moved = (stored.next_observations != stored.observations)[:18]
    assert (moved.argmax(axis=2) == stored.actions[:18, :, 1])[moved.any(axis=2)].all() and moved.any()


def test_her_takes_them():
    space = spaces.Tuple([spaces.Discrete(2), spaces.Box(-1, 1, (1,))])
    env = gym.wrappers.TransformAction(Reach(), lambda action: np.float32(np.eye(2)[action[0]] * action[1]), space)
    model = small(env=env, policy="MultiInputPolicy", replay_buffer_class=HerReplayBuffer).learn(25)
    assert model._n_updates == 6 and set(model._sample(64).actions[:, 1].tolist()) == {0, 1}


def test_uniform_actions_take_every_choice_alike():
    gears = make_actions(MIXED).unscale(make_actions(MIXED).uniform(4000))["gear"]
    np.testing.assert_allclose(np.bincount(gears + 1) / 4000, 0.25, atol=0.03)


def test_the_expert_sees_categories_and_has_no_slope_along_them():
    model = small(env=SpacesEnv(action_space=spaces.Tuple([spaces.Discrete(3), KNOBS]))).learn(12)
    actions = th.tensor([[[0.5, -0.5, 2.0]]])
    assert model.policy.actions.encode(actions).tolist() == [[[0.5, -0.5, 0, 0, 1]]]
    slopes = gradient(model.critic.q_function(th.zeros(1, 1)), actions)
    assert (slopes.flatten() != 0).tolist() == [True, True, False]


def test_q_values_broadcast_the_parts():
    model = small(env=SpacesEnv(action_space=MIXED)).learn(12)
    rest, obs = {"knobs": [[1, 0]], "valves": [0, 1, 1]}, np.zeros(1)
    one_by_one = [model.q_values(obs, rest | {"gear": gear}) for gear in range(-1, 3)]
    np.testing.assert_allclose(model.q_values(obs, rest | {"gear": np.arange(-1, 3)}), one_by_one, atol=1e-5)
    with pytest.raises(ValueError, match="lacks the key 'gear'"):
        model.q_values(obs, rest)
    with pytest.raises(ValueError, match=r"'gear'.*not one of its choices"):
        model.q_values(obs, rest | {"gear": 3})


def test_action_noise_is_for_the_continuous_entries():
    noise = NormalActionNoise(np.array([9, -9]), np.zeros(2))
    model = small(env=SpacesEnv(action_space=MIXED), action_noise=noise).learn(12)
    assert (model.replay_buffer.actions[:12, 0, :2] == [1, -1]).all()
    with pytest.raises(ValueError, match=r"`action_noise`.*0 continuous"):
        small(env=SpacesEnv(action_space=spaces.Discrete(2)), action_noise=noise).learn(12)


@pytest.mark.parametrize("algorithm", [NAF, PICNN, WireFitting])
def test_the_continuous_baselines_take_only_boxes(algorithm):
    assert small(algorithm, SpacesEnv(action_space=SPACES["boxes"])).learn(12)._n_updates == 2
    with pytest.raises(AssertionError, match=f"{algorithm.name}Policy only supports continuous actions"):
        small(algorithm, SpacesEnv(action_space=MIXED))


def test_onnx_has_an_output_for_each_part(tmp_path):
    model, obs = small(env=SpacesEnv(action_space=MIXED), learning_rate=0.05).learn(20), np.float32([[-1], [0], [1]])
    export_onnx(model, tmp_path / "policy.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "policy.onnx").run([f"action.{key}" for key in MIXED], {"obs": obs})
    for key, output in zip(MIXED, outputs, strict=True):
        assert output.dtype == MIXED[key].dtype
        np.testing.assert_allclose(output, [action[key] for action in model.predict(obs, deterministic=True)[0]], atol=1e-5)
