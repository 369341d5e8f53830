import gymnasium as gym
import numpy as np
import pytest
import torch as th

from tests.helpers import Target, assert_same_weights, small, weights

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


def test_cuda_graphs_equal_eager_and_never_sync(algorithm):
    kwargs = {"device": "cuda", "uniform_steps": 0, "policy_kwargs": {"optimizer_kwargs": {"eps": 1e-3}}}
    eager = small(algorithm, compile=False, **kwargs).learn(15)
    compiled = small(algorithm, compile=True, **kwargs).learn(15)
    th.testing.assert_close(weights(compiled), weights(eager), atol=1e-3, rtol=1e-3)
    assert_same_weights(compiled, small(algorithm, compile=True, **kwargs).learn(15))

    th.cuda.set_sync_debug_mode("error")
    try:
        compiled.train(3)
    finally:
        th.cuda.set_sync_debug_mode("default")


def test_learns(algorithm):
    env = Target()
    kwargs = {"device": "cuda", "policy_kwargs": {"net_arch": [32, 32]}, "batch_size": 64}
    assert env.error(small(algorithm, env, learning_rate=lambda left: 5e-3 * left, **kwargs).learn(500)) < 0.35


@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_files_cross_devices(algorithm, first, second, tmp_path):
    model, obs = small(algorithm, device=first).learn(20), np.ones((1, 3))
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    loaded = algorithm.load(tmp_path / "model", gym.make("Pendulum-v1"), device=second)
    loaded.load_replay_buffer(tmp_path / "buffer")
    np.testing.assert_allclose(loaded.q_values(obs, [[0.5]]), model.q_values(obs, [[0.5]]), rtol=1e-4)
    assert loaded.learn(5, reset_num_timesteps=False)._n_updates == 15
