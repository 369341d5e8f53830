"""One whole update, against the same arithmetic written out in NumPy."""

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_actor_expert.common.algorithm.update import apply_update
from sb3_actor_expert.common.data.batch import Batch
from tests.helpers import SpacesEnv, small

GAMMA, TAU, RATE = 0.9, 0.25, 0.1
S, A, R, NEXT_S, DONE = np.array([[0.5, -1.0], [0.2, -0.6], [1.0, -2.0], [-0.3, 0.8], [0.0, 1.0]])
#: For each of two linear critics, the weights of the state and of the action, and the bias
ONLINE = np.array([[1.0, 2.0, 0.5], [-1.0, 3.0, 0.0]])
TARGET = np.array([[0.5, 1.0, 0.2], [2.0, 1.5, -0.1]])
#: The Actor has one component, whose mean is tanh(slope s + offset)
SLOPE, OFFSET, STD = 0.7, 0.1, 0.2


def column(values):
    return th.tensor(values, dtype=th.float32).view(-1, 1)


def weights_of(critic):
    (layer,) = critic.layers
    return th.cat([layer.weight[:, 0], layer.bias[:, None]], dim=1).detach().numpy()


def linear_model(pessimism):
    networks = {"net_arch": [], "n_bins": None, "n_components": 1, "min_std": STD, "max_std": STD}
    plain = {"normalize_values": False, "normalize_observations": False, "optimizer_class": th.optim.SGD}
    search = {"n_candidates": 4, "n_uniform_candidates": 0, "elite_fraction": 0.5, "ascent_step_size": 0.05}
    settings = {
        "gamma": GAMMA,
        "tau": TAU,
        "learning_rate": RATE,
        "target_policy_noise": 0,
        "pessimism": pessimism,
        "smoothing": 0,
        "caution": 0,
        "focus": 0,
    }
    model = small(env=SpacesEnv(), policy_kwargs=networks | plain, **search, **settings)
    with th.no_grad():
        for critic, values in [(model.critic, ONLINE), (model.critic_target, TARGET)]:
            critic.layers[0].weight.copy_(th.tensor(values[:, None, :2]))
            critic.layers[0].bias.copy_(th.tensor(values[:, 2]))
        model.actor.net[0].weight.copy_(column([0, SLOPE, 0]))
        model.actor.net[0].bias.copy_(th.tensor([0, OFFSET, 0]))
    return model


@pytest.mark.parametrize(("pessimism", "combine"), [(1, np.min), (0, np.mean)])
def test_an_update_by_hand(pessimism, combine, monkeypatch):
    model, noise = linear_model(pessimism), np.array([[-1.0, 0.3], [0.5, -2.0], [1.5, 0.0], [0.1, 1.0]])
    monkeypatch.setattr(th, "randn", lambda *_, **__: th.tensor(noise, dtype=th.float32)[..., None])
    discounts = np.array([0.5, 0.7])
    batch = Batch(*map(column, (S, A, R, NEXT_S, DONE, discounts)))
    metrics = apply_update(model.policy, model.make_update(), batch)

    next_values = combine(TARGET @ [NEXT_S, np.tanh(SLOPE * NEXT_S + OFFSET), [1, 1]], axis=0)
    targets = R + discounts * (1 - DONE) * next_values
    inputs = np.array([S, A, [1, 1]])
    errors = ONLINE @ inputs - targets
    online = ONLINE - RATE * 2 * errors @ inputs.T / errors.size
    assert (metrics["q_value"], metrics["critic_loss"]) == pytest.approx((targets.mean(), np.mean(errors**2)))
    np.testing.assert_allclose(weights_of(model.critic), online, atol=1e-6)
    np.testing.assert_allclose(weights_of(model.critic_target), (1 - TAU) * TARGET + TAU * online, atol=1e-6)

    # Both critics rise with the action, so each candidate climbs by one step, and the two largest are the elites
    means = np.tanh(SLOPE * S + OFFSET)
    offsets = STD * np.sort(noise, axis=0)[2:] + 0.05
    gradients = -offsets.mean(axis=0) / STD**2 * (1 - means**2)
    assert metrics["actor_loss"] == pytest.approx(
        np.mean(0.5 * (offsets / STD) ** 2) + np.log(STD * np.sqrt(2 * np.pi)), abs=1e-6
    )
    assert model.actor.net[0].weight[1].item() == pytest.approx(SLOPE - RATE * np.mean(gradients * S))
    assert model.actor.net[0].bias[1].item() == pytest.approx(OFFSET - RATE * np.mean(gradients))


def test_observations_are_normalized_once_an_update(algorithm):
    model, calls = small(algorithm).learn(12), []
    model.critic.normalizer.register_forward_hook(lambda *_: calls.append(1))
    model.train(1)
    assert len(calls) == 2  # s and s'


def test_the_two_rates_are_separate():
    for rates, moved in [({"learning_rate": 0, "qf_learning_rate": 1e-2}, "critic"), ({"qf_learning_rate": 0}, "actor")]:
        before, after = small(**rates), small(**rates).learn(20)
        for name in ("actor", "critic"):
            change = np.abs(getattr(before, name).parameters_to_vector() - getattr(after, name).parameters_to_vector()).max()
            assert (change > 1e-5) == (name == moved)


def test_ranking_does_not_move_an_extractors_statistics():
    model = small().learn(12)
    model.critic.features_extractor.flatten = counter = nn.BatchNorm1d(3, affine=False)
    model.critic_target.features_extractor.flatten = nn.BatchNorm1d(3, affine=False).eval()
    model.train(1)
    assert counter.num_batches_tracked == 1
