"""
The true defaults, in ordinary cases that once gave bad policies. Every task has the same shapes, so the update compiles once.

Training amplifies rounding, and a policy in training has brief lapses. So the tests judge the median of some evaluations.
"""

import io

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_actor_expert import ActorExpert
from tests.helpers import UNIT_BOX, small

pytestmark = pytest.mark.xdist_group("defaults")

#: A solved Pendulum has about -170, and one that hangs -1200
SOLVED = -300


def make(env, **kwargs):
    return ActorExpert("MlpPolicy", env, seed=0, compile=True, device="cpu", **kwargs)


def pendulum_return(model):
    return evaluate_policy(model, make_vec_env("Pendulum-v1", 10, seed=100), n_eval_episodes=10)[0]


def returns_while_training(model, n_evaluations, steps_between):
    return [pendulum_return(model.learn(steps_between, reset_num_timesteps=False)) for _ in range(n_evaluations)]


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


@pytest.fixture(scope="module")
def solved():
    """The files of a model and of its buffer."""
    model = make("Pendulum-v1", buffer_size=30_000).learn(6000)
    return saved(model.save), saved(model.save_replay_buffer)


class Shock(gym.Wrapper):
    def __init__(self, part, value):
        super().__init__(gym.make("Pendulum-v1"))
        self.part, self.value, self.n_steps = part, value, 0

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        self.n_steps += 1
        if self.n_steps != 50:
            return obs, reward, *rest
        return (obs, self.value, *rest) if self.part == "reward" else (np.float32([*obs[:2], self.value]), reward, *rest)


@pytest.mark.parametrize(("part", "value"), [("observation", 9999), ("reward", -1e4)])
def test_one_shock_does_not_undo_a_policy(part, value, solved):
    model = ActorExpert.load(io.BytesIO(solved[0]), Shock(part, value), device="cpu")
    model.load_replay_buffer(io.BytesIO(solved[1]))
    radius = float(model.critic.value_scale.center_and_radius[1])
    assert np.median(returns_while_training(model, 5, 200)) > SOLVED
    assert model.critic.value_scale.center_and_radius[1] < 1.5 * radius


def test_a_model_trains_on_without_its_buffer(solved):
    model = ActorExpert.load(io.BytesIO(solved[0]), gym.make("Pendulum-v1"), device="cpu")
    before = model.actor.parameters_to_vector()
    assert np.median(returns_while_training(model, 5, 200)) > SOLVED
    assert np.abs(model.actor.parameters_to_vector() - before).max() > 1e-3


def test_sixteen_environments_learn_as_much_from_a_step():
    model = make(make_vec_env("Pendulum-v1", 16, seed=0)).learn(7000)
    assert np.median(returns_while_training(model, 3, 320)) > SOLVED


class OneStep(gym.Env):
    """The best action is a function of the first of three readings."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), UNIT_BOX

    def __init__(self, draw, best):
        self.draw, self.best = draw, best

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32([self.draw(self.np_random), *self.np_random.uniform(-1, 1, 2)])
        return self.obs, {}

    def step(self, action):
        return self.obs, -(float(action[0] - self.best(self.obs[0])) ** 2), True, False, {}

    def error(self, model):
        obs = np.array([self.reset(seed=seed)[0] for seed in range(500)])
        return np.abs(model.predict(obs, deterministic=True)[0][:, 0] - self.best(obs[:, 0])).mean()


@pytest.mark.parametrize(
    "env",
    [
        OneStep(lambda rng: rng.standard_cauchy(), lambda x: 0.7 * np.tanh(x)),
        OneStep(lambda rng: rng.lognormal(0, 2), lambda x: 0.7 * np.tanh(np.log(x) / 2)),
    ],
    ids=["Cauchy", "lognormal"],
)
def test_heavy_tailed_observations_are_learned(env):
    model = make(env).learn(1700)
    errors = [env.error(model.learn(100, reset_num_timesteps=False)) for _ in range(5)]
    assert np.median(errors) < 0.08  # A constant action has 0.4


def test_an_old_model_adapts_when_the_best_action_moves():
    before, after = (OneStep(lambda rng: rng.uniform(-1, 1), lambda _, best=best: best) for best in (0.5, -0.5))
    model = ActorExpert.load(io.BytesIO(saved(make(before).learn(500).save)), after, device="cpu")
    model._n_updates = model._n_transitions = 10**6
    assert after.error(model.learn(1000)) < 0.1


class Tank(gym.Env):
    """A level follows a flow, which follows the action. The observation is the two and the set point."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (3,)), UNIT_BOX

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.time = self.np_random.uniform(-0.6, 0.6, 3).astype(np.float32), 0
        return self.state, {}

    def step(self, action):
        level, flow, set_point = self.state
        self.state = np.float32([level + 0.3 * (flow - level), flow + 0.5 * (action[0] - flow), set_point])
        self.time += 1
        return self.state, -(float(self.state[0] - set_point) ** 2), False, self.time == 50, {}

    def hold(self, model, seed):
        """The error and the action's step, after settling."""
        obs, actions = self.reset(seed=seed)[0], []
        for _ in range(50):
            actions.append(model.predict(obs, deterministic=True)[0])
            obs = self.step(actions[-1])[0]
        return abs(obs[0] - obs[2]), np.abs(np.diff(actions[-10:], axis=0)).mean()


def test_the_action_is_steady_at_a_set_point():
    model = make(Tank()).learn(5000)
    errors, steps = np.transpose([Tank().hold(model, seed) for seed in range(10)])
    assert errors.mean() < 0.05
    assert np.median(steps) < 0.002 * 2


def test_a_best_action_in_a_corner_of_twenty_dimensions_is_reached():
    corner = np.where(np.arange(20) % 2, 1, -1)

    class Corner(OneStep):
        action_space = spaces.Box(-1, 1, (20,))

        def step(self, action):
            return self.obs, -float(np.abs(action - corner).mean()), True, False, {}

    model = small(env=Corner(lambda rng: rng.uniform(), None), batch_size=64, policy_kwargs={"net_arch": [64, 64]}).learn(2500)
    assert np.abs(model.predict(np.zeros(3), deterministic=True)[0] - corner).mean() < 0.03
