"""Bad data, divergence and interruption lose nothing."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from tests.helpers import SpacesEnv, small, weights


class Faulty(gym.Wrapper):
    """Spoils one step. ``SpacesEnv`` ends an episode at every seventh."""

    def __init__(self, part, value, step):
        super().__init__(SpacesEnv())
        self.part, self.value, self.bad_step = part, value, step

    def step(self, action):
        obs, reward, *rest = self.env.step(action)
        if self.env.steps != self.bad_step:
            return obs, reward, *rest
        if self.part == "interrupt":
            raise KeyboardInterrupt
        return (np.float32([self.value]), reward, *rest) if self.part == "observation" else (obs, self.value, *rest)


def check_resumes(model, path):
    assert all(tensor.isfinite().all() for tensor in weights(model).values())
    assert all(
        np.isfinite(getattr(model.replay_buffer, name)).all() for name in ("observations", "next_observations", "rewards")
    )
    model.save(path / "model")
    for resumed in (type(model).load(path / "model", SpacesEnv()), model):
        updates = resumed._n_updates
        assert resumed.learn(5, reset_num_timesteps=False)._n_updates == updates + 5


@pytest.mark.parametrize(
    ("part", "value", "step"),
    [("observation", np.nan, 13), ("observation", np.inf, 14), ("reward", np.nan, 13), ("reward", -np.inf, 14)],
)
def test_non_finite_data_is_refused(algorithm, part, value, step, tmp_path):
    model = small(algorithm, Faulty(part, value, step))
    with pytest.raises(ValueError, match=f"{part} at step {step}"):
        model.learn(30)
    check_resumes(model, tmp_path)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", ["observation", "reward"])
def test_vec_normalize_does_not_hide_an_infinity(part):
    model = small(env=VecNormalize(make_vec_env(lambda: Faulty(part, np.inf, 13)), training=False))
    with pytest.raises(ValueError, match=f"{part} at step 13"):
        model.learn(30)


def test_an_observation_too_large_for_the_statistics_is_refused():
    with pytest.raises(ValueError, match="beyond 1e"):
        small(env=SpacesEnv(gym.spaces.Box(1e80, 2e80, (1,), np.float64))).learn(1)


def test_a_bad_first_observation_is_refused():
    env = gym.wrappers.TransformObservation(SpacesEnv(), lambda obs: obs * np.nan, None)
    with pytest.raises(ValueError, match="observation at step 0"):
        small(env=env).learn(30)


def test_interruption_resumes(algorithm, tmp_path):
    model = small(algorithm, Faulty("interrupt", None, 13))
    with pytest.raises(KeyboardInterrupt):
        model.learn(30)
    check_resumes(model, tmp_path)


def test_interruption_inside_an_update_resumes(tmp_path):
    model = small(env=SpacesEnv()).learn(15)

    def interrupt(*_):
        hook.remove()
        raise KeyboardInterrupt

    hook = model.actor.optimizer.register_step_pre_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.learn(5, reset_num_timesteps=False)
    assert not any(module.training for module in model.policy.modules())
    check_resumes(model, tmp_path)


def test_divergence_raises(algorithm):
    model = small(algorithm, learning_rate=1e30, policy_kwargs={"optimizer_class": th.optim.SGD})
    with pytest.raises(ValueError, match="diverged"):
        model.learn(100)


def test_predict_refuses_a_nan_observation(algorithm):
    with pytest.raises(ValueError, match="observation is NaN"):
        small(algorithm).predict(np.full(3, np.nan), deterministic=True)


@pytest.mark.parametrize("deterministic", [True, False])
def test_diverged_weights_give_no_action(algorithm, deterministic):
    model = small(algorithm)
    model.policy.load_from_vector(np.nan * model.policy.parameters_to_vector())
    with pytest.raises(ValueError, match="diverged"):
        model.predict(np.zeros(3), deterministic=deterministic)
