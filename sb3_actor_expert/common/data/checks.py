from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape, is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecNormalize

#: A number beyond this is taken for a fault, like infinity
LARGEST_NUMBER = 1e75


def check_finite(name: str, value: Any, step: int | None = None) -> None:
    if isinstance(value, dict):
        for key, part in value.items():
            check_finite(f"{name} {key!r}", part, step)
    elif not float(np.abs(np.asarray(value)).max(initial=0)) <= LARGEST_NUMBER:
        when = "" if step is None else f" at step {step}"
        raise ValueError(f"The {name}{when} is NaN, infinite or beyond {LARGEST_NUMBER:g}: {value}")


def check_vec_normalize(env: VecNormalize | None, observation_space: spaces.Space, cnn_input: str | None) -> None:
    """
    Refuse an order of wrappers that would fail only once training starts, or with a message that hides the cause.

    :param observation_space: The model's
    :param cnn_input: If the features extractor is SB3's CNN, whether it takes `"bytes"` or `"floats"`
    """
    if env is None:
        return
    if get_obs_shape(env.observation_space) != get_obs_shape(observation_space):
        raise ValueError(
            f"The replay buffer stores what VecNormalize sees, {env.observation_space}, but the model gets "
            f"{observation_space}. Make VecNormalize the outermost wrapper, over VecFrameStack and VecTransposeImage, "
            "or leave it out: the model normalizes observations and values itself."
        )
    raw: Any = env.venv.observation_space
    if cnn_input and env.norm_obs and is_image_space(raw) and (cnn_input == "bytes" or not is_image_space_channels_first(raw)):
        raise AssertionError(  # The type that SB3 raises
            "VecNormalize turns the images into floats, which the CNN cannot take. Leave it out, or pass "
            "`normalize_images=False` in `policy_kwargs` and put VecTransposeImage under it if the channels are last."
        )


def check_buffer_class(buffer_class: type[ReplayBuffer] | None) -> None:
    if buffer_class is not None and not isinstance(buffer_class, type):
        raise ValueError(f"`replay_buffer_class` must be a class, not {buffer_class!r}")
    if hasattr(buffer_class, "update_priorities"):
        raise ValueError("`replay_buffer_class` is a prioritized buffer, whose priorities this algorithm would never update")
