import pytest
import torch as th

from sb3_actor_expert.common.normalization import Standardizer


def test_an_outlier_does_not_flatten_an_entry():
    standardizer, obs = Standardizer(()), th.randn(100_000)
    obs[0] = 200
    standardizer.update(obs)
    assert standardizer(th.tensor(1.0)) > 0.1


def test_standardizer():
    standardizer = Standardizer((3,))
    for _ in range(300):
        obs = th.stack([1e9 + 5 * th.randn(128, dtype=th.float64), th.full((128,), 0.1), 7.0 * (th.rand(128) < 0.01)], dim=1)
        standardizer.update(obs)
    gaussian, constant, spike = standardizer(th.tensor([1e9 + 10, 0.1, 7], dtype=th.float64))
    assert gaussian == pytest.approx(2, abs=0.1)
    assert constant == 0
    assert spike == pytest.approx(3**0.5, abs=0.1)
