import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import ActionNoise, OrnsteinUhlenbeckActionNoise, VectorizedActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm


class OrnsteinUhlenbeckExploration(BaseCallback):
    """
    Gives the model the poster's action noise, ``x <- x - theta x + sigma e``, in the environment's units.

    It is a callback so that a hyperparameter file can ask for it:
    the zoo's ``noise_type`` has a fixed time step and acts on actions scaled to [-1, 1].

    :param sigma: Standard deviation of each step's noise, in the environment's units
    :param theta: Share of the noise that decays at each step
    """

    def __init__(self, sigma: float = 0.2, theta: float = 0.15):
        super().__init__()
        self.sigma = sigma
        self.theta = theta

    def _on_training_start(self) -> None:
        box = self.model.action_space
        assert isinstance(self.model, OffPolicyAlgorithm) and isinstance(box, spaces.Box)
        sigma = np.divide(2 * self.sigma, box.high - box.low, out=np.zeros(box.shape), where=box.high > box.low)
        noise: ActionNoise = OrnsteinUhlenbeckActionNoise(np.zeros(box.shape), sigma, self.theta, dt=1.0)
        self.model.action_noise = VectorizedActionNoise(noise, self.model.n_envs) if self.model.n_envs > 1 else noise

    def _on_step(self) -> bool:
        return True
