import pytest
import torch as th

from sb3_actor_expert.common.value_scale import ValueScale
from tests.helpers import small


def update(scale, rewards, targets, gamma=0.9, tau=0.1, forgetting=0.0):
    return scale.update(th.tensor(rewards), th.tensor(targets), gamma, tau, forgetting)


def test_the_first_targets_set_the_interval_with_headroom():
    scale = ValueScale(enabled=True)
    update(scale, [-1.0, 2.0], [-2.0, 6.0])
    th.testing.assert_close(scale.center_and_radius, th.tensor([2.0, 1.3 * 4]))
    th.testing.assert_close(scale.normalize(th.tensor([-2.0, 6.0])), th.tensor([-1, 1]) / 1.3)
    th.testing.assert_close(scale.denormalize(th.tensor([0.0, 1.0])), th.tensor([2.0, 7.2]))


def test_the_interval_moves_gradually_to_hold_a_larger_target():
    scale = ValueScale(enabled=True)
    update(scale, [1.0], [2.0])
    update(scale, [1.0], [6.0])
    assert scale.center_and_radius[0] == pytest.approx(1 + (0.01 + 0.99 * 0.1) * (3 - 1))
    for _ in range(200):
        update(scale, [1.0], [6.0])
    th.testing.assert_close(scale.center_and_radius, th.tensor([3.0, 3.9]))


def test_the_interval_recovers_from_an_extreme_that_does_not_return():
    scale = ValueScale(enabled=True)
    update(scale, [-1e4], [-1e4])
    for _ in range(1000):
        update(scale, [-1.0], [-6.0], forgetting=0.01)
    th.testing.assert_close(scale.center_and_radius, th.tensor([-6.0, 7.8]))  # Twice what the targets need


def test_an_interval_that_is_a_little_wide_stays_put():
    scale = ValueScale(enabled=True)
    update(scale, [1.0], [6.0])
    for _ in range(100):
        update(scale, [1.0], [4.0], forgetting=0.01)
    th.testing.assert_close(scale.center_and_radius, th.tensor([3.0, 3.9]))


def test_an_extreme_that_returns_once_a_pass_stays_inside():
    model = small().learn(10)
    scale, forgetting = ValueScale(enabled=True), model.make_update().forgetting
    for step in range(1000):
        update(scale, [-1e3], [-1e3 if step % 50 == 0 else -1.0], forgetting=forgetting)
        assert scale.normalize(th.tensor(-1e3)) > -1


def test_targets_stay_within_what_the_rewards_allow():
    targets = update(ValueScale(enabled=True), [-1.0, 2.0, 0.0], [-50.0, 50.0, 7.0])
    th.testing.assert_close(targets, th.tensor([-10.0, 20.0, 7.0]))


def test_disabled_it_changes_nothing():
    scale = ValueScale(enabled=False)
    assert update(scale, [1.0], [50.0]) == 50
    assert scale.normalize(th.tensor(3.0)) == scale.denormalize(th.tensor(3.0)) == 3
