"""The defaults that each ``effort`` stands for."""

from typing import Any, Literal, NamedTuple

from sb3_actor_expert.common.arguments import check_names

Effort = Literal["low", "medium", "high"]


class Preset(NamedTuple):
    net_arch: Any
    batch_size: int
    #: In place of ``batch_size``, where there are images to encode
    image_batch_size: int
    actor_batch_size: int
    train_freq: int


PRESETS = {
    "low": Preset([128, 128], batch_size=112, image_batch_size=64, actor_batch_size=24, train_freq=3),
    "medium": Preset([128, 128], batch_size=112, image_batch_size=64, actor_batch_size=24, train_freq=1),
    "high": Preset(
        {"pi": [128, 128], "qf": [256, 256]}, batch_size=256, image_batch_size=128, actor_batch_size=64, train_freq=1
    ),
}


def preset_of(effort: str) -> Preset:
    check_names('`effort` (it takes "low", "medium" or "high")', [effort], PRESETS)
    return PRESETS[effort]
