"""Random shifts of images, as in DrQ (Kostrikov et al., https://arxiv.org/abs/2004.13649)."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import PyTorchObs

from sb3_actor_expert.common import structure


def has_images(space: spaces.Space, normalize_images: bool) -> bool:
    return any(is_image_space(part, normalized_image=not normalize_images) for _, part in structure.leaves(space, ""))


def shift_images(obs: PyTorchObs, space: spaces.Space, share: float, normalize_images: bool) -> PyTorchObs:
    """Move each image of a batch by up to ``share`` of its height and of its width. Its edges fill the gap."""
    if isinstance(obs, dict):
        return {key: shift_images(obs[key], part, share, normalize_images) for key, part in space.items()}  # type: ignore[attr-defined, misc]
    if not (share and has_images(space, normalize_images)):
        return obs
    are_channels_last = obs.shape[3] < min(obs.shape[1:3])
    images = obs if are_channels_last else obs.permute(0, 2, 3, 1)
    n_images, height, width, _ = images.shape

    def sources(length: int) -> th.Tensor:
        reach = round(share * length)
        offsets = th.randint(-reach, reach + 1, (n_images, 1), device=obs.device)
        return (th.arange(length, device=obs.device) + offsets).clamp(0, length - 1)

    shifted = images[
        th.arange(n_images, device=obs.device)[:, None, None], sources(height)[:, :, None], sources(width)[:, None]
    ]
    return shifted if are_channels_last else shifted.permute(0, 3, 1, 2)
