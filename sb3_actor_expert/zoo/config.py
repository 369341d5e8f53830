"""Finding and reading hyperparameter files as people type them."""

import re
from importlib import resources
from pathlib import Path
from typing import Any

import rl_zoo3.exp_manager
import yaml

from sb3_actor_expert.common.arguments import argument_names, check_int, check_names
from sb3_actor_expert.zoo.search_space import NESTED

PACKAGED = Path(str(resources.files("sb3_actor_expert.hyperparams")))

#: The keys that the zoo consumes before it calls the constructor
ZOO_KEYS = (
    *("n_timesteps", "n_envs", "normalize", "frame_stack", "callback", "noise_type", "noise_std"),
    *("env_wrapper", "vec_env_wrapper", "env_kwargs", "monitor_kwargs"),
)
#: The constructor arguments that the zoo passes itself
FLAGS = {"env": "--env", "seed": "--seed", "verbose": "--verbose", "device": "--device", "tensorboard_log": "-tb"}

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)"


class _Loader(yaml.SafeLoader):
    """Reads ``1e-3`` as a number, as YAML 1.2 does, and refuses a repeated key, whose first value would be lost."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is repeated", problem_mark=key.start_mark)
                seen.add(key.value)
        return node


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(rf"^{_NUMBER}[eE][-+]?\d+$"), list("-+.0123456789"))


def locate(config: str) -> str:
    """The user's file, or else the packaged one of that name, such as ``poster/ae.yml``. A module name passes through."""
    if not config.endswith((".yml", ".yaml", ".py")) or Path(config).is_file():
        return config
    if not (PACKAGED / config).is_file():
        raise FileNotFoundError(f"The hyperparameter file {config} does not exist")
    return str(PACKAGED / config)


def read_yaml(path: str) -> dict[str, dict[str, Any]]:
    # Given bytes, YAML decodes them the same way on every platform
    with open(path, "rb") as file:
        entries = yaml.load(file, _Loader)
    if not isinstance(entries, dict) or not all(isinstance(entry, dict) for entry in entries.values()):
        raise ValueError(f"{path} must map each environment id, or `default`, to its indented hyperparameters")
    return entries


def evaluate_nested(entry: dict[str, Any]) -> dict[str, Any]:
    """The zoo evaluates these strings as Python, in this namespace."""
    return entry | {key: eval(entry[key], vars(rl_zoo3.exp_manager)) for key in NESTED if isinstance(entry.get(key), str)}


def clean(entry: dict[str, Any], algorithm: type) -> dict[str, Any]:
    """Check an entry's keys and what the zoo itself consumes, and turn counts such as ``1e6`` into integers."""
    check_names("hyperparameter", entry, [*ZOO_KEYS, *argument_names(algorithm)])
    for key in FLAGS.keys() & entry.keys():
        raise ValueError(f"`{key}` is not a hyperparameter: use the flag {FLAGS[key]}")
    for key in ("policy", "n_timesteps", *(["noise_std"] if entry.get("noise_type") else [])):
        if entry.get(key) is None:
            raise ValueError(f"The hyperparameters must include `{key}`")
    for key in ("learning_rate", "qf_learning_rate"):
        if isinstance(entry.get(key), str) and not re.fullmatch(rf"lin_{_NUMBER}([eE][-+]?\d+)?", entry[key]):
            raise ValueError(f"`{key}` must be a number or a schedule such as lin_1e-3, not {entry[key]!r}")
    counts = {key: int(value) for key, value in entry.items() if isinstance(value, float) and value > 1 and value.is_integer()}
    counts |= {key: check_int(key, entry[key]) for key in ("n_timesteps", "n_envs", "frame_stack") if key in entry}
    # The zoo would pass these to the constructor if there is no noise
    unused = () if entry.get("noise_type") else ("noise_type", "noise_std")
    return {key: value for key, value in (entry | counts).items() if key not in unused}
