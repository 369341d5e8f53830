"""Actor-Expert, and the other continuous value-based methods, for Stable-Baselines3."""

import importlib
from typing import TYPE_CHECKING, Any

from sb3_actor_expert import envs

if TYPE_CHECKING:
    from sb3_actor_expert.actor_expert import ActorExpert
    from sb3_actor_expert.baselines.naf import NAF
    from sb3_actor_expert.baselines.picnn import PICNN
    from sb3_actor_expert.baselines.qt_opt import QTOpt
    from sb3_actor_expert.baselines.wire_fitting import WireFitting

__version__ = "0.2.0"

__all__ = ["NAF", "PICNN", "ActorExpert", "QTOpt", "WireFitting", "envs"]

_MODULES = {
    "ActorExpert": "actor_expert",
    "NAF": "baselines.naf",
    "PICNN": "baselines.picnn",
    "QTOpt": "baselines.qt_opt",
    "WireFitting": "baselines.wire_fitting",
}


def __getattr__(name: str) -> Any:
    # The algorithms load on first use, so that the command's help does not wait for torch
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
