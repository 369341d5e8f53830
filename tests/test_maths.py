"""The Actor's and the Expert's maths, against independent answers."""

import numpy as np
import pytest
import torch as th
from torch import distributions, nn

from sb3_actor_expert.actor_expert.mixture import GaussianMixture
from sb3_actor_expert.common.elites import ascend, count_elites, select_elites
from sb3_actor_expert.common.networks import descend
from sb3_actor_expert.common.normalization import Standardizer
from sb3_actor_expert.common.value_loss import CategoricalValue
from sb3_actor_expert.envs import MovingPeaksBandit
from tests.helpers import SpacesEnv, small


@pytest.fixture(autouse=True)
def seed():
    th.manual_seed(0)


@pytest.mark.parametrize("n_components", [1, 3])
def test_mixture_density_matches_torch(n_components):
    log_weights, means = th.randn(5, n_components).log_softmax(1), th.randn(5, n_components, 4)
    stds, actions = th.rand(5, n_components, 4) + 0.1, th.randn(7, 5, 4)
    components = distributions.Independent(distributions.Normal(means, stds), 1)
    reference = distributions.MixtureSameFamily(distributions.Categorical(logits=log_weights), components)
    th.testing.assert_close(GaussianMixture(log_weights, means, stds).log_prob(actions), reference.log_prob(actions))


def test_mixture_samples_follow_each_states_weights():
    weights = th.tensor([[0.2, 0.5, 0.3], [0.7, 0.0, 0.3]])
    means, stds = th.tensor([-0.6, 0.0, 0.6]), th.tensor([0.02, 0.04, 0.06])
    samples = GaussianMixture(weights.log(), means.expand(2, 3)[..., None], stds.expand(2, 3)[..., None]).sample(20_000)
    nearest = (samples - means).abs().argmin(dim=2)
    th.testing.assert_close(nn.functional.one_hot(nearest).float().mean(dim=0), weights, atol=0.015, rtol=0)
    th.testing.assert_close(th.stack([samples[nearest == k].std() for k in range(3)]), stds, atol=0, rtol=0.05)


def test_max_action_is_the_heaviest_mean():
    actor = small(policy_kwargs={"n_components": 3, "average_actor": False}).actor
    nn.init.normal_(actor.net[-1].weight)
    obs = th.randn(50, 3)
    mixture = actor.distribution(obs)
    heaviest = mixture.log_weights.argmax(dim=1)
    assert len(heaviest.unique()) > 1
    th.testing.assert_close(actor.max_action(obs), mixture.means[range(50), heaviest])


@pytest.mark.parametrize(
    ("n", "fraction", "expected"), [(30, 0.2, 6), (10, 0.6, 6), (25, 0.28, 7), (7, 0.3, 3), (4, 1e-12, 1)]
)
def test_number_of_elites(n, fraction, expected):
    assert count_elites(n, fraction) == expected


def test_elites_match_a_sort():
    values, candidates = th.randn(9, 6), th.randn(9, 6, 2)
    _, elites = select_elites(values, candidates, 3)
    for state in range(6):
        ranked = sorted(zip(values[:, state].tolist(), candidates[:, state].tolist(), strict=True), reverse=True)
        assert elites[:, state].tolist() == [action for _, action in ranked[:3]]


def test_ascent_follows_the_gradient_inside_the_box():
    peak, start = th.tensor([0.5, 3.0]), th.zeros(1, 1, 2)

    def q(actions):
        return -(actions - peak).square().sum(dim=2)

    # Each plain step closes 20% of the distance
    th.testing.assert_close(ascend(q, start, 3, 0.1, normalize=False)[0, 0], th.tensor([0.5 * (1 - 0.8**3), 1.0]))
    th.testing.assert_close(ascend(q, start, 1, 0.1, normalize=True)[0, 0], 0.1 * 2**0.5 * peak / peak.norm())


def test_decay_shrinks_only_the_directions_that_q_ignores():
    moved = ascend(lambda actions: actions[..., 0], th.full((1, 1, 2), 0.5), 1, 0.1, normalize=False, decay=2)
    th.testing.assert_close(moved[0, 0], th.tensor([0.6, 0.4]))


def test_algorithm_3_ranks_after_climbing():
    """The candidate that starts lower ends higher."""
    model = small(n_candidates=2, n_uniform_candidates=0, ascent_steps=40, normalize_ascent=False)
    model.critic.q_function = lambda _: lambda a: th.where(a < 0, 1 - (a + 0.5) ** 2, 2 - 8 * (a - 0.6) ** 2)[..., 0]

    class Fixed:
        def sample(self, n):
            return th.tensor([-0.4, 0.1]).view(2, 1, 1)

    elites, _ = model.find_elites(th.zeros(1, 3), Fixed(), step_size=0.05, decay=0)
    assert elites.item() == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("kwargs", [{"ascent_steps": 0, "n_candidates": 16, "elite_fraction": 0.2}, {}])
def test_conditional_cem_finds_a_state_dependent_argmax(kwargs):
    model = small(env=SpacesEnv(), policy_kwargs={"net_arch": [32, 32]}, **kwargs)
    model.critic.q_function = lambda states: lambda actions: -(actions - 0.7 * th.sin(3 * states)).square().sum(dim=2)
    for _ in range(500):
        obs = th.rand(64, 1) * 2 - 1
        mixture = model.actor.distribution(obs)
        elites, _ = model.find_elites(obs, mixture, step_size=0.1, decay=0.6)
        descend(model.actor.optimizer, -mixture.log_prob(elites).mean(), 3e-3)
        model.actor.update_average()
    obs = th.linspace(-1, 1, 50).unsqueeze(1)
    assert (model.actor.max_action(obs) - 0.7 * th.sin(3 * obs)).abs().mean() < 0.05


@pytest.mark.parametrize(("n_components", "moves"), [(4, True), (1, False)])
def test_the_mixture_leaves_a_wide_peak_for_a_higher_narrow_one(n_components, moves):
    env = MovingPeaksBandit()
    model = small(env=env, policy_kwargs={"net_arch": [32, 32], "n_components": n_components})
    angles = th.linspace(0, 2 * th.pi, 48)
    obs = th.stack([angles.cos(), angles.sin()], dim=1)
    positions, heights, widths = (th.tensor(x).float() for x in (env.positions(obs.numpy()), env.heights, env.widths))

    def q(actions):
        return (heights * (-0.5 * (actions.unsqueeze(2) - positions).square().mean(dim=3) / widths**2).exp()).amax(dim=2)

    model.critic.q_function = lambda _: q
    for narrow_height in [0] * 200 + [1] * 500:
        heights[0] = narrow_height
        mixture = model.actor.distribution(obs)
        elites, _ = model.find_elites(obs, mixture, model.ascent_step_size, model.action_decay)
        descend(model.actor.optimizer, -mixture.log_prob(elites).mean(), 3e-3)
        model.actor.update_average()
    assert (q(model.actor.max_action(obs)[None]).mean() > 0.9) == moves


@pytest.mark.parametrize(("learning_rate", "expected"), [(None, 3e-4), (1.2e-3, 1.2e-3)])
def test_only_the_default_rate_decays(learning_rate, expected):
    model = small(learning_rate=learning_rate, compile=False).learn(12)
    assert model.critic.optimizer.param_groups[0]["lr"] == 1.2e-3
    model._n_updates = 320_000
    model.train(1)
    assert [optimizer.param_groups[0]["lr"] for optimizer in model._optimizers()] == pytest.approx([expected] * 2)


def test_the_two_rates_are_separate():
    for rates, moved in [({"learning_rate": 0, "qf_learning_rate": 1e-2}, "critic"), ({"qf_learning_rate": 0}, "actor")]:
        before, after = small(**rates), small(**rates).learn(20)
        for name in ("actor", "critic"):
            change = np.abs(getattr(before, name).parameters_to_vector() - getattr(after, name).parameters_to_vector()).max()
            assert (change > 1e-5) == (name == moved)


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
    (gradient,) = th.autograd.grad(head.loss(logits, targets) * 37, logits)
    best_logits = (1 / n_bins - gradient).clamp(min=1e-12).log()  # The gradient is the prediction less the best prediction
    th.testing.assert_close(head.value(best_logits)[0], targets, atol=1e-3, rtol=0)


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
