import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from torch.utils import _pytree as pytree

from sb3_actor_expert import NAF, PICNN, ActorExpert, QTOpt, WireFitting
from sb3_actor_expert.export import export_onnx, export_program
from tests.helpers import IMAGE, SpacesEnv, sample, small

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
