import io

import numpy as np
import pytest
import torch as th

from sb3_actor_expert import ActorExpert
from sb3_actor_expert.common import devices
from tests.helpers import Target, small


def test_auto_is_the_cpu_even_beside_a_gpu(monkeypatch, tmp_path):
    model = small()
    model.save(file := io.BytesIO())
    model.policy.save(tmp_path / "policy")
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
    made = [small(device="auto", seed=None), ActorExpert.load(file, seed=None), type(model.policy).load(tmp_path / "policy")]
    assert {one.device.type for one in made} == {"cpu"}


def test_a_model_trains_and_predicts_for_a_device_without_float64(monkeypatch):
    small(env=Target()).learn(12).save(file := io.BytesIO())
    monkeypatch.setattr(devices, "FLOAT32_DEVICES", ("cpu",))
    model, dtypes = ActorExpert.load(file, Target(), constraint=lambda obs, actions: actions), set()
    assert model.learn(15)._n_updates == 7
    model.critic.normalizer.register_forward_pre_hook(lambda _, inputs: dtypes.add(inputs[0].dtype))
    model.predict(np.zeros(3))
    assert dtypes | {tensor.dtype for tensor in model.policy.state_dict().values()} == {th.float32}


@pytest.mark.parametrize(("n_threads", "variable", "expected"), [(4, None, 1), (2, None, 2), (4, "4", 4)])
def test_training_has_one_thread_unless_the_user_chose(n_threads, variable, expected, monkeypatch):
    monkeypatch.setattr(devices, "_count_cores", lambda: 4)
    monkeypatch.setenv("OMP_NUM_THREADS", variable) if variable else monkeypatch.delenv("OMP_NUM_THREADS")
    model, seen = small(), set()
    th.set_num_threads(n_threads)
    try:
        model.learn(2, lambda *_: not seen.add(th.get_num_threads()))
        model.learn_offline(1, lambda *_: not seen.add(th.get_num_threads()))
        assert (seen, th.get_num_threads()) == ({expected}, n_threads)
    finally:
        th.set_num_threads(1)
