import numpy as np

from sb3_actor_expert.common.actions.space import Actions


class HeldDraws:
    """
    The random numbers behind each environment's exploratory action. Each set of them lasts for a random number of steps.

    Noise that changes at every step cancels before it has moved the state far. Here a hold of n steps has a chance in
    proportion to 1 / n^2, so every time scale gets about the same share of the steps, and none has to be tuned.
    Dabney et al. (2021), https://arxiv.org/abs/2006.01782
    """

    def __init__(self, actions: Actions, n_envs: int):
        self.actions = actions
        self.steps_left = np.zeros(n_envs, dtype=int)
        #: Uniform on [0, 1). They decide whether the action is the uniform one, or the policy's.
        self.thresholds = np.zeros(n_envs)
        self.uniform_actions = np.zeros((n_envs, *actions.shape))
        #: For the policy: uniform on [0, 1), and standard normal
        self.shares = np.zeros((n_envs, 1), np.float32)
        self.noise = np.zeros((n_envs, actions.n_continuous), np.float32)

    def advance(self, episode_starts: np.ndarray, max_hold: int) -> None:
        """Move on to the next step. No hold outlasts its episode."""
        self.steps_left -= 1
        for index in (episode_starts | (self.steps_left <= 0)).nonzero()[0]:
            length, self.thresholds[index], self.shares[index] = np.random.random(3)
            self.steps_left[index] = 1 / (1 - length * max_hold / (max_hold + 1))
            self.uniform_actions[index] = self.actions.uniform(1)[0]
            self.noise[index] = np.random.standard_normal(self.actions.n_continuous)
