from collections import OrderedDict

import gymnasium as gym
import numpy as np
import onnx
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize, VecTransposeImage
from torch.utils import _pytree as pytree

from sb3_actor_expert import NAF, PICNN, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.export import export_onnx, export_program
from tests.helpers import IMAGE, ROOT, SpacesEnv, sample, small

ACTIONS = spaces.Box(np.float32([[0, -3], [2, 5]]), np.float32([[1, 8], [2, 50]]))
VECTOR = spaces.Box(10, 30, (3,), np.float64)


@pytest.mark.parametrize(
    ("algorithm", "policy", "space", "normalize"),
    [
        *((algorithm, "MlpPolicy", VECTOR, {}) for algorithm in (ActorExpert, NAF, QTOpt, WireFitting)),
        (ActorExpert, "MlpPolicy", spaces.Discrete(5), None),
        (ActorExpert, "CnnPolicy", IMAGE, None),
        (ActorExpert, "MultiInputPolicy", spaces.Dict(image=IMAGE, a=VECTOR), None),
        (ActorExpert, "MultiInputPolicy", spaces.Dict(a=VECTOR, b=VECTOR), {"norm_obs_keys": ["b"], "clip_obs": 1}),
    ],
)
def test_exports_match_predict(algorithm, policy, space, normalize, tmp_path):
    env = make_vec_env(lambda: SpacesEnv(space, ACTIONS))
    env = env if normalize is None else VecNormalize(env, **normalize)
    model = small(algorithm, env, policy, learning_rate=1e-2).learn(30)
    export_onnx(model, tmp_path / "policy.onnx")
    session, program = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), export_program(model).module()
    for batch_size in (1, 7):
        obs = sample(space, batch_size)
        expected, _ = model.predict(obs if normalize is None else env.normalize_obs(obs), deterministic=True)
        (actions,) = session.run(["action"], obs if isinstance(obs, dict) else {"obs": obs})
        np.testing.assert_allclose(actions, expected, atol=1e-3)
        np.testing.assert_allclose(program(pytree.tree_map(th.tensor, obs)), expected, atol=1e-3)


def test_picnn_says_that_it_cannot_be_exported(tmp_path):
    with pytest.raises(NotImplementedError, match="PICNN cannot be exported"):
        export_onnx(small(PICNN), tmp_path / "policy.onnx")


def test_missing_vec_normalize_statistics_are_refused(tmp_path):
    small(env=VecNormalize(make_vec_env("Pendulum-v1"))).learn(12).save(tmp_path / "model")
    for env in (None, gym.make("Pendulum-v1")):
        with pytest.raises(ValueError, match="VecNormalize"):
            export_program(ActorExpert.load(tmp_path / "model", env))


def run(session, inputs):
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


@pytest.mark.parametrize(
    ("space", "wrap"),
    [
        (spaces.Box(0, 255, (36, 36, 3), np.uint8), lambda env: VecFrameStack(env, 3)),
        (IMAGE, lambda env: VecFrameStack(VecTransposeImage(env), 2)),
        (VECTOR, lambda env: VecNormalize(VecFrameStack(env, 4), training=False)),
        (spaces.Dict(image=IMAGE, a=VECTOR), lambda env: VecFrameStack(env, 2)),
    ],
)
def test_a_stacked_policy_takes_one_frame_at_a_time(space, wrap, tmp_path):
    camera = make_vec_env(lambda: SpacesEnv(space), 2)
    is_dict, policy = isinstance(space, spaces.Dict), "MlpPolicy" if space is VECTOR else "CnnPolicy"
    model = small(env=wrap(camera), policy="MultiInputPolicy" if is_dict else policy, learning_rate=1e-2).learn(20)
    export_onnx(model, tmp_path / "policy.onnx")
    session, program = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), export_program(model)

    obs, history = model.env.reset(), pytree.tree_map(th.zeros_like, program.example_inputs[0][1])
    kept = {f"history.{key}": part.numpy() for key, part in history.items()} if is_dict else {"history": history.numpy()}
    for _ in range(8):
        frames, (expected, _) = camera._obs_from_buf(), model.predict(obs, deterministic=True)
        actions, history = program.module()(pytree.tree_map(th.tensor, frames), history)
        outputs = run(session, (dict(frames) if is_dict else {"obs": frames}) | kept)
        kept = {name: outputs[f"next_{name}"] for name in kept}
        np.testing.assert_allclose([actions, outputs["action"]], [expected] * 2, atol=1e-5)
        obs, _, dones, _ = model.env.step(expected)
        if dones.all():
            history, kept = pytree.tree_map(th.zeros_like, history), pytree.tree_map(np.zeros_like, kept)


def test_gymnasiums_frame_stack_is_exported_too():
    env = gym.wrappers.FrameStackObservation(SpacesEnv(spaces.Box(0, 255, (36, 36), np.uint8)), 3)
    model = small(env=env, policy="CnnPolicy", learning_rate=1e-2).learn(20)
    program, history = export_program(model).module(), th.tensor(env.reset()[0][None])
    for _ in range(3):
        obs, *_ = env.step(env.action_space.sample())
        actions, history = program(th.tensor(obs[None, -1]), history)
        np.testing.assert_allclose(actions[0], model.predict(obs, deterministic=True)[0], atol=1e-4)


def test_a_model_exports_after_its_processes_have_closed():
    model = small(env=make_vec_env("Pendulum-v1", vec_env_cls=SubprocVecEnv))
    model.env.close()
    assert export_program(model).module()(th.zeros(5, 3)).shape == (5, 1)


def test_any_key_and_any_kind_of_dict_serves(tmp_path):
    space = spaces.Dict(dict.fromkeys(["action", "linear", "val_0", "obs"], VECTOR))
    model, obs = small(env=SpacesEnv(space), policy="MultiInputPolicy").learn(12), sample(space, 2)
    expected, _ = model.predict(obs, deterministic=True)
    export_onnx(model, tmp_path / "policy.onnx")
    onnx.checker.check_model(tmp_path / "policy.onnx", full_check=True)
    inputs = {"obs.action" if key == "action" else key: part for key, part in obs.items()}
    np.testing.assert_allclose(
        run(onnxruntime.InferenceSession(tmp_path / "policy.onnx"), inputs)["action"], expected, atol=1e-4
    )
    backwards = OrderedDict((key, th.tensor(obs[key])) for key in reversed(obs))
    np.testing.assert_allclose(export_program(model).module()(backwards), expected, atol=1e-4)


@pytest.mark.parametrize(("dtype", "normalize"), [(np.float32, False), (np.float32, True), (np.float64, False)])
def test_a_file_holds_no_float64_and_no_paths(dtype, normalize, tmp_path):
    space = spaces.Box(1e6, 1e6 + 1, (3,), dtype)  # Rounding the centre to float32 would shift the actions
    env = make_vec_env(lambda: SpacesEnv(space, spaces.Box(-1, 1, (2,), dtype)))
    env = VecNormalize(env) if normalize else env
    model, path = small(env=env, learning_rate=1e-2).learn(30), tmp_path / "policy.onnx"
    export_onnx(model, path, keep_float64=dtype == np.float32)

    assert not any(text.encode() in path.read_bytes() for text in (str(ROOT), ".py"))
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    types = [value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)]
    assert onnx.TensorProto.DOUBLE not in types + [weight.data_type for weight in graph.initializer]
    obs = np.float32(sample(space, 9))
    expected, _ = model.predict(env.normalize_obs(obs) if normalize else obs, deterministic=True)
    np.testing.assert_allclose(run(onnxruntime.InferenceSession(path), {"obs": obs})["action"], expected, atol=1e-4)
