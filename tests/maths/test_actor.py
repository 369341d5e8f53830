"""The Actor's maths, against independent answers."""

import pytest
import torch as th
from torch import distributions, nn

from sb3_actor_expert.actor_expert.mixture import GaussianMixture, HybridMixture
from sb3_actor_expert.actor_expert.preferences import Preferences
from sb3_actor_expert.common.actions.search import ascend, count_elites, select_elites, share_a_peak
from sb3_actor_expert.common.actions.space import Actions
from sb3_actor_expert.common.critic import Transitions
from sb3_actor_expert.common.data.batch import sample_batch
from sb3_actor_expert.envs import MovingPeaksBandit
from tests.helpers import UNIT_BOX, SpacesEnv, small


def project(actions):
    return actions.clamp(-1, 1)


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


def test_hybrid_mixture_matches_torch_and_its_own_samples():
    log_weights, means, stds = th.randn(1, 3).log_softmax(1), th.randn(1, 3, 1), th.rand(1, 3, 1) + 0.1
    log_choices = th.randn(1, 3, 2, 4).log_softmax(3)
    mixture = HybridMixture(log_weights, means, stds, log_choices)
    samples = mixture.sample(20_000)
    gaussians = distributions.Normal(means[..., 0], stds[..., 0]).log_prob(samples[..., :1])
    choices = distributions.Categorical(logits=log_choices).log_prob(samples[:, :, None, 1:]).sum(dim=3)
    th.testing.assert_close(mixture.log_prob(samples), (log_weights + gaussians + choices).logsumexp(dim=2))

    joint = th.einsum("k,ki,kj->ij", log_weights[0].exp(), *log_choices[0].exp().unbind(dim=1))
    counts = th.bincount((4 * samples[:, 0, 1] + samples[:, 0, 2]).long(), minlength=16).view(4, 4)
    th.testing.assert_close(counts / 20_000, joint, atol=0.012, rtol=0)


def test_max_action_is_the_heaviest_mean():
    actor = small(policy_kwargs={"n_components": 3}).actor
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
    th.testing.assert_close(
        project(ascend(q, start, project, 3, 0.1, n_continuous=None))[0, 0], th.tensor([0.5 * (1 - 0.8**3), 1.0])
    )
    th.testing.assert_close(ascend(q, start, project, 1, 0.1, n_continuous=2)[0, 0], 0.1 * 2**0.5 * peak / peak.norm())


@pytest.mark.parametrize("dim", [1, 3])
def test_only_the_heaviest_component_claims_its_peak(dim):
    """If a spare one did too, it would have to hold one peak in some states and another in others, and cross the dip."""

    def q(actions):
        return -(actions.abs() - 0.5).square().sum(dim=2)

    means = th.tensor([-0.5, 0.5, 0.0]).view(1, 3, 1).expand(1, 3, dim)
    mixture = GaussianMixture(th.tensor([[0.2, 0.7, 0.1]]).log(), means, th.ones_like(means))
    elites = th.tensor([0.45, -0.45]).view(2, 1, 1).expand(2, 1, dim)
    owners = small().make_update().find_owners(q, mixture, elites, q(elites), lambda actions: actions)
    assert owners[:, 0].tolist() == [[False, True, False], [True, True, True]]


def test_two_points_share_a_peak_unless_q_sags_between_them():
    def q(actions):
        return (th.exp(-((actions + 0.5) ** 2) / 0.05) + 2 * th.exp(-((actions - 0.5) ** 2) / 0.05))[..., 0]

    mean, others = th.tensor(0.55).view(1, 1, 1), th.tensor([0.4, 0.7, -0.5, -0.1]).view(4, 1, 1)
    assert share_a_peak(q, others, q(others), mean, n_continuous=1).flatten().tolist() == [True, True, False, False]


def test_algorithm_3_ranks_after_climbing():
    """The candidate that starts lower ends higher."""
    model = small(n_candidates=2, n_uniform_candidates=0, ascent_steps=40, ascent_step_size=0.05, normalize_ascent=False)

    def q(a):
        return th.where(a < 0, 1 - (a + 0.5) ** 2, 2 - 8 * (a - 0.6) ** 2)[..., 0]

    class Fixed:
        def sample(self, n):
            return th.tensor([-0.4, 0.1]).view(2, 1, 1)

    candidates = model.make_update().find_candidates(q, Fixed(), model.policy.actions, project)
    _, elites = select_elites(q(candidates), candidates, 1)
    assert elites.item() == pytest.approx(0.6, abs=0.01)


def with_known_q(env, q_function, policy_kwargs=None, **kwargs):
    """A model whose real update ranks by ``q_function``, in the states of 500 steps."""
    policy_kwargs = {"net_arch": {"pi": [32, 32], "qf": []}, "normalize_observations": False} | (policy_kwargs or {})
    sizes = {"batch_size": 48, "actor_batch_size": 48, "learning_starts": 500}
    model = small(env=env, policy_kwargs=policy_kwargs, learning_rate=3e-3, caution=0, recency=0, **sizes, **kwargs).learn(500)
    model.critic.q_function = lambda features, pessimism: q_function(features)
    return model


@pytest.mark.parametrize("kwargs", [{"ascent_steps": 0, "n_candidates": 16, "elite_fraction": 0.2}, {}])
def test_conditional_cem_finds_a_state_dependent_argmax(kwargs):
    model = with_known_q(SpacesEnv(), lambda s: lambda a: -(a - 0.7 * th.sin(3 * s)).square().sum(dim=2), **kwargs)
    model.train(500)
    obs = th.linspace(-1, 1, 50).unsqueeze(1)
    assert (model.actor.max_action(obs) - 0.7 * th.sin(3 * obs)).abs().mean() < 0.05


@pytest.mark.parametrize(("n_components", "moves"), [(4, True), (1, False)])
def test_the_mixture_leaves_a_wide_peak_for_a_higher_narrow_one(n_components, moves):
    env = MovingPeaksBandit()
    heights, widths = th.tensor(env.heights).float(), th.tensor(env.widths).float()

    def q_function(obs):
        positions = th.tensor(env.positions(obs.numpy())).float()
        return lambda a: (heights * (-0.5 * (a.unsqueeze(2) - positions).square().mean(dim=3) / widths**2).exp()).amax(dim=2)

    model = with_known_q(env, q_function, {"n_components": n_components})
    for heights[0], n_updates in [(0, 200), (1, 600)]:
        model.train(n_updates)
    obs = sample_batch(model.replay_buffer, 200, None).observations
    assert (q_function(obs)(model.actor.max_action(obs)[None]).mean() > 0.9) == moves


@pytest.mark.parametrize("one_component_per_peak", [True, False])
def test_a_peak_that_jitters_is_not_tiled(one_component_per_peak):
    """An Expert's peak moves from update to update where actions hardly matter. Competing components each take a part."""

    def q_function(obs):
        peak = 0.4 * th.randn(()).sign()
        return lambda actions: -(actions - peak).square().sum(dim=2)

    model = with_known_q(SpacesEnv(), q_function, one_component_per_peak=one_component_per_peak)
    model.train(400)
    weights = model.actor.distribution(th.linspace(-1, 1, 200).unsqueeze(1)).log_weights.exp()
    assert (weights.amax(dim=1).mean() > 0.95) == one_component_per_peak


def test_the_max_action_jumps_from_one_peak_to_the_other():
    """In the middle states both peaks are about as good. At each end, Q only rises towards one of them."""

    def q_function(obs):
        return lambda actions: (-(actions.abs() - 0.6).square() + 2 * obs**5 * actions.clamp(-0.6, 0.6))[..., 0]

    model = with_known_q(SpacesEnv(), q_function)
    model.train(600)
    assert model.actor.max_action(th.linspace(-1, 1, 2000).unsqueeze(1)).abs().min() > 0.4


def test_changing_the_action_costs_only_where_the_state_is_held():
    class Expert:
        actions = Actions(UNIT_BOX)

        def values(self, features, actions):
            return (features[:, 1] + 2 * actions[..., 0])[None]

    # The steps: held, held but the last of its episode, moving fast, and gaining value
    features = th.tensor([[0.0, 0.0], [9.0, 0.0], [-9.0, 0.0], [0.0, 0.0]])
    next_features = features + th.tensor([[0.0, 0.0], [0.0, 0.0], [9.0, 0.0], [0.0, 1.0]])
    actions, discounts = th.full((4, 1), 0.25), th.tensor([0.9, 0.0, 0.9, 0.9])
    transitions = Transitions(features, actions, None, discounts, next_features, actions)
    q = Preferences.measure(Expert(), 1, transitions, n=4).steady(lambda a: 2 * a[..., 0], strength=3.0)
    th.testing.assert_close(q(actions[None]), th.full((1, 4), 0.5))
    th.testing.assert_close(q(actions[None] + 0.5), th.tensor([[1.5 - 3 * 2 * 0.5**2, 1.5, 1.5, 1.5]]))


def test_the_pull_to_the_centre_is_as_strong_as_the_experts_disagree():
    class Experts:
        actions = Actions(UNIT_BOX)

        def values(self, features, actions):
            return th.stack([(2 + features[:, 0]) * actions[..., 0], (2 - features[:, 0]) * actions[..., 0]])

    features, actions = th.tensor([[0.0], [1.0], [-3.0]]), th.zeros(3, 1)
    preferences = Preferences.measure(Experts(), 2, Transitions(features, actions, None, th.ones(3), features, actions), n=3)
    q = preferences.small(lambda a: 0 * a[..., 0], strength=2.0)
    th.testing.assert_close(q(actions[None] + 0.5), th.tensor([[0, -0.25, -0.75]]))


@pytest.mark.parametrize(("slopes", "expected"), [([0, 0, 0, 1, 5], [0.25, 0.25, 0.25, 5 / 6, 4]), ([0, 0], [1, 1])])
def test_states_count_as_much_as_q_is_steep_within_limits(slopes, expected):
    preferences = Preferences(1, None, th.tensor(slopes).float(), None, None)
    assert preferences.state_weights(focus=1).tolist() == pytest.approx(expected)
    assert (preferences.state_weights(focus=0) == 1).all()
