from typing import Any, TypeVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim

Array = TypeVar("Array", np.ndarray, th.Tensor)


class Actions:
    """
    What the actions are. The environment takes them from a Box; the networks and the buffer hold them scaled to [-1, 1].

    :param space: The environment's action space
    """

    def __init__(self, space: spaces.Box):
        self.space = space
        #: The length of a flattened action
        self.dim = get_action_dim(space)

    @staticmethod
    def check_space(space: spaces.Space) -> None:
        """Refuse the spaces that cannot be scaled. Like SB3, this raises ``AssertionError``."""
        fix = "wrap the environment in gymnasium.wrappers.TransformAction, with a bounded float Box as its `action_space`"
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise AssertionError(f"The algorithm only supports a Box of floats as action space, not {space}: {fix}")
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(space.high - space.low).all():
                raise AssertionError(
                    f"Continuous action space must have a finite lower and upper bound and range, not {space}: {fix}"
                )

    def scale(self, actions: np.ndarray) -> np.ndarray:
        """From the environment's units. A dimension whose bounds are equal maps to 0."""
        low, high = self.space.low, self.space.high
        varies = high > low
        return (actions - low) / np.where(varies, high - low, 1) * 2 - varies

    def unscale(self, scaled: Array) -> Array:
        """To the environment's units and dtype. ``scaled`` ends in the shape of the space."""
        library: Any = th if isinstance(scaled, th.Tensor) else np
        low, high = library.asarray(self.space.low), library.asarray(self.space.high)
        actions = library.asarray(low + 0.5 * (scaled + 1) * (high - low), dtype=low.dtype)
        return library.maximum(library.minimum(actions, high), low)  # Rounding alone can leave the Box

    def project(self, scaled: Array) -> Array:
        """The nearest valid actions."""
        return scaled.clip(-1, 1)

    def perturb(self, scaled: th.Tensor, std: float | th.Tensor) -> th.Tensor:
        """Valid actions near these, by Gaussian noise."""
        return self.project(scaled + std * th.randn_like(scaled))

    def uniform_candidates(self, n_candidates: int, n_states: int, device: th.device) -> th.Tensor:
        """Uniform scaled actions (candidates, states, action dimensions), from torch's generator."""
        return th.rand(n_candidates, n_states, self.dim, device=device) * 2 - 1

    def uniform(self, n_envs: int) -> np.ndarray:
        """One uniform scaled action for each environment, in the shape of the space, from NumPy's generator."""
        return np.random.uniform(-1, 1, (n_envs, *self.space.shape))
