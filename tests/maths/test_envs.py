import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

from sb3_actor_expert.envs import BimodalBandit, MovingPeaksBandit, RestrictedActions, limit_acceleration
from tests.helpers import SpacesEnv


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # The poster's actions span [-2, 2]
@pytest.mark.parametrize("name", ["BimodalBandit-v0", "MovingPeaksBandit-v0"])
def test_the_bandits_pass_the_checkers(name):
    gymnasium_check(gym.make(name).unwrapped)
    sb3_check(gym.make(name))


def test_the_bandit_is_the_posters():
    env = BimodalBandit()
    for a in np.linspace(-2, 2, 17):
        _, reward, terminated, _, _ = env.step(np.array([a]))
        assert reward == pytest.approx(np.exp(-((a + 1) ** 2) / 0.08) + 1.5 * np.exp(-((a - 1) ** 2) / 0.08))
        assert terminated


def test_the_bandits_peaks_are_arguments():
    env = gym.make("BimodalBandit-v0", positions=[0.5], heights=[3], widths=[0.1]).unwrapped
    np.testing.assert_allclose(env.reward(np.array([[0.5], [0.6]])), [3, 3 * np.exp(-0.5)])
    for kwargs in ({"heights": [1]}, {"widths": [0, 1]}, {"positions": [0, 3]}):
        with pytest.raises(ValueError, match=next(iter(kwargs))):
            BimodalBandit(**kwargs)


@pytest.mark.parametrize("action_dim", [2, 7])
def test_the_moving_peaks_keep_their_heights_and_stay_apart(action_dim):
    env = MovingPeaksBandit(action_dim)
    states = np.stack([env.reset(seed=seed)[0] for seed in range(50)])
    best, *decoys = env.positions(states).swapaxes(0, 1)
    assert best.std(axis=0).min() > 0.4
    np.testing.assert_allclose(env.reward(states, best), 1)
    np.testing.assert_allclose(env.reward(states, best + 0.15), np.exp(-0.5))
    for decoy in decoys:
        np.testing.assert_allclose(env.reward(states, decoy), 0.6)
        assert env.reward(states, (best + decoy) / 2).max() < 0.4
    assert env.step(best[-1])[1:3] == (pytest.approx(1), True)


@pytest.mark.parametrize("kwargs", [{"action_dim": 0}, {"heights": [1]}, {"widths": [1, 0, 1]}])
def test_the_moving_peaks_refuse_bad_arguments(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        MovingPeaksBandit(**kwargs)


def test_the_boat_must_zigzag():
    def sail(steer):
        env, rewards = gym.make("Upwind-v0"), []
        obs, terminated, truncated = env.reset(seed=0)[0], False, False
        while not (terminated or truncated):
            obs, reward, terminated, truncated, _ = env.step(np.float32([obs[1] + steer(obs[0])]))
            rewards.append(reward)
        return sum(rewards), terminated

    assert sail(lambda place: -50 * np.sign(place)) == (pytest.approx(63, abs=2), False)
    assert sail(lambda place: np.clip(-300 * place, -50, 50)) == (pytest.approx(0, abs=3), False)
    assert sail(lambda place: 50) == (pytest.approx(4, abs=4), True)


def test_restricted_actions_pass_only_inside_a_region():
    env = RestrictedActions(SpacesEnv(action_space=gym.spaces.Box(0, 10, (2,))))
    for action, applied in [([1, 2], [1, 2]), ([8, 2], [8, 2]), ([8, 5], [5, 5]), ([10, 8], [5, 5])]:
        assert env.action(np.array(action, np.float32)).tolist() == applied


@pytest.mark.parametrize("intervals", [[], [0, 1], [(0.5, 0.2)], [(0, 2)]])
def test_restricted_actions_refuse_bad_intervals(intervals):
    with pytest.raises(ValueError, match="intervals"):
        RestrictedActions(SpacesEnv(), intervals)


def test_the_stages_best_return_is_that_of_the_greedy_policy_and_beats_another():
    env = gym.make("PositioningStage-v0")

    def episode_return(choose):
        obs, total = env.reset(seed=0)[0], 0.0
        for _ in range(18):
            axis = choose(np.abs(obs))
            obs, reward, _, truncated, _ = env.step({"axis": axis, "move": (-2 * obs[axis : axis + 1]).clip(-1, 1)})
            total += reward
        assert truncated
        return total

    best = env.unwrapped.best_return(env.reset(seed=0)[0])
    assert episode_return(np.argmax) == pytest.approx(best, abs=1e-4)
    assert episode_return(lambda distances: np.argmax(distances > 1e-6)) < best - 0.1


def test_the_gantrys_best_return_is_just_above_that_of_braking_late():
    env, regrets = gym.make("Gantry-v0"), []
    for seed in range(5):
        obs, _ = env.reset(seed=seed)
        regret = env.unwrapped.best_return(obs)
        for _ in range(40):
            distances = np.abs(obs[:3])
            speeds = np.minimum(np.sqrt(distances + 0.0025) - 0.05, distances / 0.2)  # From which it can still stop
            obs, reward, *_ = env.step(limit_acceleration(obs, -np.sign(obs[:3]) * speeds))
            regret -= reward
        regrets.append(regret)
    assert min(regrets) > -1e-4 and max(regrets) < 0.3
    with pytest.raises(ValueError, match="cannot change"):
        env.step(np.ones(3, np.float32))
