"""Each baseline's defining property, against brute force."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_actor_expert import NAF, PICNN, WireFitting
from sb3_actor_expert.baselines import bundle_entropy
from sb3_actor_expert.baselines.qt_opt import cross_entropy_search
from sb3_actor_expert.common.actions.space import Actions
from tests.helpers import SpacesEnv, sample, small

PLANE = spaces.Box(np.float32([-1, 0]), np.float32([3, 1]))
GRID = np.stack(np.meshgrid(np.linspace(-1, 3, 101), np.linspace(0, 1, 101)), axis=-1).reshape(-1, 1, 2)


def trained(algorithm, **policy_kwargs):
    env = SpacesEnv(spaces.Box(-1, 1, (3,)), PLANE)
    return small(algorithm, env, learning_rate=1e-2, policy_kwargs=policy_kwargs).learn(80), sample(env.observation_space, 20)


@pytest.mark.parametrize(
    ("algorithm", "policy_kwargs", "tolerance"),
    [(NAF, {}, 1e-5), (WireFitting, {}, 1e-2), (PICNN, {"entropy_coef": 1}, 1e-3), (PICNN, {"n_rounds": 12}, 1e-2)],
)
def test_argmax_is_as_good_as_a_grid_search(algorithm, policy_kwargs, tolerance):
    model, obs = trained(algorithm, **policy_kwargs)
    grid = model.q_values(obs, GRID)
    found = model.q_values(obs, model.predict(obs, deterministic=True)[0])
    assert np.all(found >= grid.max(axis=0) - tolerance * np.ptp(grid, axis=0))


def test_naf_explores_with_the_inverse_curvature():
    model, obs = trained(NAF, covariance_scale=0.3)
    with th.no_grad():
        features = model.critic.features(th.tensor(obs[:1]))
        draws = model.policy.explore(features.expand(50_000, -1))
    hessian = th.autograd.functional.hessian(lambda a: model.critic.values(features, a.view(1, 1, 2)).sum(), th.zeros(2))
    th.testing.assert_close(draws.T.cov() @ -hessian, 0.3 * th.eye(2), atol=0.03, rtol=0)


def test_picnn_is_concave_after_training():
    model, obs = trained(PICNN)
    a, b = np.random.default_rng(0).uniform(PLANE.low, PLANE.high, (2, 2000, 1, 2))
    bulge = model.q_values(obs, (a + b) / 2) - (model.q_values(obs, a) + model.q_values(obs, b)) / 2
    assert bulge.min() > -1e-5
    assert bulge.max() > 1e-4
    assert all(layer.from_convex.min() == 0 for layer in model.critic.convex_layers[1:2])


def test_bundle_entropy_solves_known_problems():
    th.manual_seed(0)
    slopes, centers = th.randn(30, 4), th.rand(30, 4)
    linear = bundle_entropy.minimize(lambda x: (slopes * x).sum(dim=1), th.full((30, 4), 0.5), n_rounds=1)
    th.testing.assert_close(linear, (-slopes).sigmoid())

    # This f is separable, so a fine grid over each dimension gives the answer
    grid = th.linspace(0, 1, 2001).view(-1, 1, 1)
    best = grid.flatten()[(5 * (grid - centers) ** 2 - bundle_entropy.entropy(grid[..., None])).argmin(dim=0)]
    found = bundle_entropy.minimize(lambda x: 5 * (x - centers).square().sum(dim=1), th.full((30, 4), 0.5), n_rounds=15)
    assert (found - best).abs().max() < 0.03


def test_cross_entropy_search_finds_the_higher_peak():
    th.manual_seed(0)
    peaks = th.linspace(0.3, 0.8, 10).unsqueeze(1).expand(10, 2)

    def q(actions):
        return 2 * th.exp(-8 * (actions - peaks).square().sum(dim=2)) + th.exp(-8 * (actions + 0.6).square().sum(dim=2))

    actions = Actions(PLANE)
    elites, _ = cross_entropy_search(q, actions, actions.clip, th.randn(5, 256, 1, 2), n_states=10, n_elites=10)
    th.testing.assert_close(elites.mean(dim=0), peaks, atol=0.01, rtol=0)
    assert elites.std(dim=0).max() < 0.01
