import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env as gymnasium_check
from stable_baselines3.common.env_checker import check_env as sb3_check

from sb3_actor_expert.envs import BimodalBandit


@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")  # The poster's actions span [-2, 2]
def test_the_bandit_passes_the_checkers():
    gymnasium_check(gym.make("BimodalBandit-v0").unwrapped)
    sb3_check(gym.make("BimodalBandit-v0"))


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
