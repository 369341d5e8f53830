from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim


def torch_dtype(dtype: np.dtype) -> th.dtype:
    return getattr(th, dtype.name)


def constant_like(array: Any, constant: np.ndarray) -> Any:
    """``constant``, as a tensor on the device of ``array`` if that is a tensor."""
    if not isinstance(array, th.Tensor):
        return constant
    # From a list it is made on the device. From an array, a compiled graph would copy it there at each call.
    return th.tensor(constant.tolist(), dtype=torch_dtype(constant.dtype), device=array.device)


def as_array(value: Any, shape: tuple[int, ...], name: str) -> Any:
    """A tensor or an array that ends in ``shape``."""
    array = value if isinstance(value, th.Tensor) else np.asarray(value)
    if array.ndim < len(shape) or array.shape[array.ndim - len(shape) :] != shape:
        raise ValueError(f"The shape of {name}, {tuple(array.shape)}, must end in {shape}")
    return array


class Actions:
    """
    What the actions are. The environment takes them from a Box; the networks and the buffer hold them scaled to [-1, 1].

    :param space: The environment's action space
    """

    #: The number of choices of each discrete entry. Such entries follow the continuous ones in a scaled action.
    n_choices: tuple[int, ...] = ()

    def __init__(self, space: Any):
        self.space = space
        #: The space as a replay buffer should see it
        self.stored_space: spaces.Box = space
        #: The length of a flattened action, of its continuous entries, and of what :meth:`encode` makes of it
        self.dim = self.n_continuous = self.encoded_dim = get_action_dim(space)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one scaled action that is not flattened."""
        return self.stored_space.shape

    def scale(self, actions: Any) -> Any:
        """From the environment's units. A dimension whose bounds are equal maps to 0."""
        library, low, high = self._bounds_like(actions)
        varies = high > low
        return (actions - low) / library.where(varies, high - low, 1) * 2 - varies * library.ones_like(low)

    def unscale[Array: (np.ndarray, th.Tensor)](self, scaled: Array) -> Any:
        """To the environment's units and dtype. ``scaled`` ends in :attr:`shape`."""
        library, low, high = self._bounds_like(scaled)
        actions = library.asarray(low + 0.5 * (scaled + 1) * (high - low), dtype=low.dtype)
        return library.maximum(library.minimum(actions, high), low)  # Rounding alone can leave the Box

    def _bounds_like(self, array: Any) -> tuple[Any, Any, Any]:
        library = th if isinstance(array, th.Tensor) else np
        return library, constant_like(array, self.space.low), constant_like(array, self.space.high)

    def encode(self, scaled: th.Tensor) -> th.Tensor:
        """Flat scaled actions as a network's inputs."""
        return scaled

    def clip[Array: (np.ndarray, th.Tensor)](self, scaled: Array) -> Array:
        """The nearest actions in the space."""
        return scaled.clip(-1, 1)

    def noise(self, scaled: th.Tensor, std: float | th.Tensor) -> th.Tensor:
        """Gaussian noise for the continuous entries of these actions."""
        return std * th.randn_like(scaled)

    def perturb(self, scaled: th.Tensor, std: float | th.Tensor) -> th.Tensor:
        """Actions in the space near these, by Gaussian noise."""
        return self.clip(scaled + self.noise(scaled, std))

    def add_noise(self, scaled: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Apply the output of an ``ActionNoise``."""
        return self.clip(scaled + noise)

    def redraw_choices(self, scaled: th.Tensor, n_expected: float | th.Tensor) -> th.Tensor:
        """Choose about ``n_expected`` discrete entries of each action afresh, and at most half of them."""
        return scaled

    def from_shares[Array: (np.ndarray, th.Tensor)](self, shares: Array) -> Array:
        """Maps numbers that are uniform on [0, 1) to uniform scaled actions."""
        return shares * 2 - 1

    def uniform_candidates(self, n_candidates: int, n_states: int, device: th.device) -> th.Tensor:
        """Uniform scaled actions (candidates, states, action dimensions), from torch's generator."""
        return self.from_shares(th.rand(n_candidates, n_states, self.dim, device=device))

    def uniform(self, n_envs: int) -> np.ndarray:
        """One uniform scaled action for each environment, from NumPy's generator."""
        return self.from_shares(np.random.random((n_envs, *self.shape)))
