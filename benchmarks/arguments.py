"""What a model's arguments resolved to, as JSON that changes when a default does."""

import json
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from sb3_actor_expert.common.arguments import argument_names

#: These do not change what is learned, or are recorded apart
_IGNORED = {
    *("policy", "env", "seed", "device", "verbose", "tensorboard_log", "stats_window_size", "_init_setup_model"),
    *("policy_kwargs", "observation_space", "action_space", "lr_schedule"),
}


def resolved_arguments(model: BaseAlgorithm) -> dict[str, Any]:
    arguments = {name: getattr(model, name, None) for name in argument_names(type(model))}
    arguments["learning_rate"] = [model.lr_schedule(remaining) for remaining in (1, 0)]
    if hasattr(model.policy, "_get_constructor_parameters"):
        arguments |= model.policy._get_constructor_parameters()
    if not getattr(model.policy, "encodes_images", False):
        arguments.pop("random_shift", None)
    return as_json({name: value for name, value in arguments.items() if name not in _IGNORED})


def as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda other: getattr(other, "__name__", None) or str(other)))
