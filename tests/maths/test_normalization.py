import numpy as np
import pytest
import torch as th

from sb3_actor_expert.common.data.batch import sample_batch
from sb3_actor_expert.common.data.shocks import ShockLimiter
from sb3_actor_expert.common.normalization import Standardizer
from tests.helpers import SpacesEnv, small


def fitted(draw, batch_size=64):
    standardizer = Standardizer(())
    for _ in range(500):
        standardizer.update(draw(batch_size))
    return standardizer


@pytest.mark.parametrize("batch_size", [1, 64])
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 5), (0, 1e-30), (-1e60, 1e60)])
def test_units_do_not_matter(offset, scale, batch_size):
    def draw(n):
        return offset + scale * th.randn(n, dtype=th.float64)

    outputs = fitted(draw, batch_size)(draw(10_000))
    assert abs(outputs.mean()) < (0.5 if batch_size == 1 else 0.05)
    assert 0.8 < outputs.std() < (3 if batch_size == 1 else 1.3)


@pytest.mark.parametrize("wild", [9999, -1e70])
def test_wild_readings_do_not_move_the_statistics(wild):
    standardizer = fitted(lambda n: th.where(th.rand(n) < 0.01, wild, th.randn(n).double()))
    probes = th.tensor([-1.0, 0.0, 1.0])
    th.testing.assert_close(standardizer(probes), fitted(th.randn)(probes), atol=0.1, rtol=0)
    assert abs(standardizer(th.tensor(wild, dtype=th.float64))) <= Standardizer.LIMIT


def test_a_rare_signal_keeps_its_sizes_apart():
    standardizer = fitted(lambda n: (th.rand(n) < 0.01) * (5 + 5 * th.rand(n)))
    nothing, small_one, large_one = standardizer(th.tensor([0.0, 5.0, 10.0]))
    assert nothing == 0
    assert 1 < small_one < large_one - 0.5 < 3


def test_a_constant_is_zero_until_it_varies():
    standardizer = fitted(lambda n: th.full((n,), 0.1, dtype=th.float64))
    assert standardizer(th.tensor(7.0)) == 0
    standardizer.update(0.1 + 1e-3 * th.randn(64))
    assert 0.5 < standardizer(th.tensor(0.101)) < 2


@pytest.mark.parametrize(
    ("usual", "unusual", "ends_episode", "expected"),
    [
        pytest.param(-2, [-1e4], False, -6, id="a shock"),
        pytest.param(-2, [1e4, 1e4], False, 6, id="two shocks"),
        pytest.param(-2, [-1e4], True, -6, id="a shock that ends an episode"),
        pytest.param(-2, [-1e4] * 3, False, -1e4, id="a penalty that recurs"),
        pytest.param(-0.1, [100], True, 100, id="the first goal"),
        pytest.param(0, [1e4], False, 1e4, id="the first reward"),
    ],
)
def test_a_reward_far_beyond_the_others_is_limited_until_it_recurs(usual, unusual, ends_episode, expected):
    buffer, limit = small(env=SpacesEnv()).replay_buffer, ShockLimiter()
    for reward in [usual] * 20 + unusual:
        buffer.add(np.zeros(1), np.zeros(1), np.zeros(1), reward, ends_episode and reward != usual, [{}])
        rewards = limit(sample_batch(buffer, 500, None), buffer, None).rewards
    assert rewards.unique().tolist() == pytest.approx(sorted([usual, expected]))
    assert buffer.rewards[20] == unusual[0]
