"""What the wrappers around a model's environment do to an observation, as modules that can be exported."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecEnvWrapper,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    unwrap_vec_normalize,
)
from torch import nn

from sb3_actor_expert.common.data.frames import gymnasium_stack_depth


class Scaling(nn.Module):
    """(x - center) * factor as float32. It uses float64 only for inputs that have it, since small runtimes do not."""

    center: th.Tensor
    remainder: th.Tensor
    factor: th.Tensor

    def __init__(self, center: th.Tensor, factor: th.Tensor, input_dtype: th.dtype):
        super().__init__()
        dtype = th.promote_types(input_dtype, th.float32)
        self.register_buffer("center", center.to(dtype))
        # What rounding took from the center matters where readings are far from zero
        self.register_buffer("remainder", (center - self.center).to(dtype))
        self.register_buffer("factor", factor.to(dtype))

    def forward(self, obs: th.Tensor) -> th.Tensor:
        return ((obs.to(self.center.dtype) - self.center - self.remainder) * self.factor).float()


class WrappedPart(nn.Module):
    """
    Stacks, transposes and normalizes an observation, or one key of it.

    :param space: That of the part, as the model gets it
    :param key: Its key in a Dict
    :param keep_float64: If False, a part that is float64 is taken as float32
    """

    def __init__(self, space: spaces.Space, key: str | None, env: VecEnv | None, keep_float64: bool):
        super().__init__()
        #: The axis of a batch along which frames are stacked. Gymnasium's wrapper adds one, and SB3's does not.
        self.stack_axis: int | None = None
        self.adds_axis = self.transposes_frame = self.transposes_stack = False
        self.normalize: nn.Module = nn.Identity()
        source, wrappers = _known_wrappers(env)
        innermost = space if source is None else _part(source.observation_space, key)
        dtype = np.float32 if innermost.dtype == np.float64 and not keep_float64 else innermost.dtype
        self.example = self.example_history = th.as_tensor(np.zeros((2, *innermost.shape), dtype))  # type: ignore[misc]
        if source is not None and innermost.shape[:1] == (gymnasium_stack_depth(source),):  # type: ignore[index]
            self.stack_axis, self.adds_axis, self.example = 1, True, self.example[:, 0].clone()
        for wrapper in wrappers:
            self._add(wrapper, key)

    def _add(self, wrapper: VecEnvWrapper, key: str | None) -> None:
        before, after = _part(wrapper.venv.observation_space, key), _part(wrapper.observation_space, key)
        if isinstance(wrapper, VecFrameStack):
            if self.stack_axis is not None:
                raise ValueError("Cannot export: two wrappers stack frames")
            stacker = wrapper.stacked_obs if key is None else wrapper.stacked_obs.sub_stacked_observations[key]
            self.stack_axis = stacker.stack_dimension
            self.transposes_frame, self.transposes_stack = self.transposes_stack, False
            self.example_history = self.example.new_zeros((2, *after.shape))
        elif isinstance(wrapper, VecTransposeImage):
            self.transposes_stack = self.transposes_stack or before.shape != after.shape
        elif isinstance(wrapper, VecNormalize) and wrapper.norm_obs and key in (None, *(wrapper.norm_obs_keys or ())):
            statistics: Any = wrapper.obs_rms if key is None else wrapper.obs_rms[key]  # type: ignore[index]
            factor = th.tensor(statistics.var + wrapper.epsilon).rsqrt()
            scaling = Scaling(th.tensor(statistics.mean), factor, self.example.dtype)
            self.normalize = nn.Sequential(scaling, nn.Hardtanh(-wrapper.clip_obs, wrapper.clip_obs))

    def forward(self, frame: th.Tensor, history: th.Tensor | None) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """What the model sees, the same before ``VecNormalize``, and the next history."""
        stack = frame.permute(0, 3, 1, 2) if self.transposes_frame else frame.unsqueeze(1) if self.adds_axis else frame
        if history is not None and (axis := self.stack_axis) is not None:
            kept = history.narrow(axis, stack.shape[axis], history.shape[axis] - stack.shape[axis])
            stack = th.cat([kept, stack], dim=axis)
        raw = stack.permute(0, 3, 1, 2) if self.transposes_stack else stack
        return self.normalize(raw), raw, stack


def _known_wrappers(env: VecEnv | None) -> tuple[VecEnv | None, list[VecEnvWrapper]]:
    """The layer whose observations the program takes, and the wrappers around it. Others must leave the space alone."""
    wrappers: list[VecEnvWrapper] = []
    while isinstance(env, VecEnvWrapper) and (
        isinstance(env, VecFrameStack | VecNormalize | VecTransposeImage)
        or env.observation_space == env.venv.observation_space
    ):
        wrappers.insert(0, env)
        env = env.venv
    if isinstance(env, VecEnvWrapper) and getattr(unwrap_vec_normalize(env), "norm_obs", False):
        raise ValueError("Cannot export: a wrapper between VecNormalize and the model changes the observation space")
    return env, wrappers


def _part(space: Any, key: str | None) -> Any:
    return space if key is None else space[key]
