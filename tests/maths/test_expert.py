"""The Expert's maths, against independent answers."""

import pytest
import torch as th

from sb3_actor_expert.common.critic import Transitions
from sb3_actor_expert.common.expert.heads import CategoricalValue
from tests.helpers import small


def test_a_bandits_expert_starts_with_bends_across_the_actions():
    expert = small(env="BimodalBandit-v0", policy_kwargs={"n_bins": None}).critic
    values = expert.values(th.zeros(1, 1), th.linspace(0.1, 1, 5).view(-1, 1, 1))
    assert values.diff(2, dim=1).abs().max() > 1e-3


@pytest.mark.parametrize("batch_norm", [True, False])
def test_expert_matches_plain_torch_layers(batch_norm):
    expert = small(policy_kwargs={"n_critics": 2, "batch_norm": batch_norm}).learn(30).critic
    features, actions = th.randn(5, 3), th.randn(4, 5, 1)
    for index in range(2):
        x = th.cat([features.expand(4, 5, 3), actions], dim=2) * expert.input_gain(th.ones(2, 1, 4))[index]
        for layer in expert.layers:
            x = x @ layer.weight[index].T
            if layer.batch_norm:
                mean, variance, gain = (t.chunk(2)[index] for t in (layer.running_mean, layer.running_var, layer.gain))
                x = (x - mean) / (variance + 1e-5).sqrt() * (1 + gain)
            x = x + layer.bias.chunk(2)[index]
            x = x.softmax(dim=2) @ th.linspace(-1, 1, 51) if layer is expert.layers[-1] else x.relu()
        th.testing.assert_close(expert.values(features, actions)[index], x)


@pytest.mark.parametrize("n_bins", [21, 51])
def test_categorical_loss_is_least_at_the_target(n_bins):
    head, targets = CategoricalValue(n_bins), th.linspace(-1, 1, 37) / 1.3
    logits = th.zeros(1, n_bins, 37, requires_grad=True)
    (gradient,) = th.autograd.grad(head.loss(logits, targets).sum(), logits)
    best_logits = (1 / n_bins - gradient).clamp(min=1e-12).log()  # The gradient is the prediction less the best prediction
    th.testing.assert_close(head.value(best_logits)[0], targets, atol=1e-3, rtol=0)


def test_training_normalizes_both_halves_of_the_joint_batch_together():
    expert = small(policy_kwargs={"net_arch": [6], "n_critics": 1, "n_bins": None, "normalize_values": False}).critic
    hidden, output = expert.layers
    now, later = th.randn(8, 4), 3 + th.randn(8, 4)
    transitions = Transitions(now[:, :3], now[:, 3:], None, None, later[:, :3], later[:, 3:])

    product = th.cat([now, later]) @ expert.input_gain(hidden.weight)[0].T
    normalized = (product - product.mean(0)) / (product.var(0, correction=0) + 1e-5).sqrt()
    values, next_values = (normalized.relu() @ output.weight[0, 0]).chunk(2)
    th.testing.assert_close(expert.next_values(transitions)[0], next_values)
    th.testing.assert_close(hidden.running_mean, 0.1 * product.mean(0))
    th.testing.assert_close(expert.loss(transitions, th.ones(8)), (values - 1).square().mean())


def test_a_batch_that_is_not_trusted_changes_no_statistic():
    expert = small().learn(20).critic
    before, (features, actions) = expert.layers[0].running_mean.clone(), (5 + th.randn(8, 4)).split([3, 1], dim=1)
    transitions = Transitions(features, actions, None, None, features, actions, trust=0.0)
    th.testing.assert_close(expert.next_values(transitions), expert.values(features, actions[None])[:, 0])
    assert th.equal(expert.layers[0].running_mean, before)
