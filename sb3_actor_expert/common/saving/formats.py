"""The version of saved files, and the migration of older ones."""

import base64
import contextlib
import copy
import json
import re
import sys
import zipfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.save_util import open_path
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from torch import nn

from sb3_actor_expert.common.encoders import DictEncoder, ImageEncoder
from sb3_actor_expert.common.saving.files import refusing_damage
from sb3_actor_expert.common.types import PathOrFile

#: Saved with every model, policy and buffer. Raise it, and migrate older files on loading, when what a file holds changes.
FORMAT_VERSION = 2

# A model of format 1 holds only the `policy_kwargs` that its user gave. These were the defaults of the others.
_FORMAT_1_POLICY_DEFAULTS: dict[str, Any] = {
    "net_arch": [128, 128],
    "activation_fn": nn.ReLU,
    "normalize_images": True,
    "optimizer_class": th.optim.Adam,
    "normalize_values": True,
    "exploration_std": 0.2,
    "layer_norm": True,
    "n_bins": 51,
    "batch_norm": True,
    "random_shift": 0.0,
}
_FORMAT_1_EXTRACTORS = {ImageEncoder: NatureCNN, DictEncoder: CombinedExtractor}
_FORMAT_1_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "ActorExpert": {
        "n_components": 4,
        "min_std": 0.1,
        "max_std": 1.0,
        "n_critics": 2,
        "share_features_extractor": False,
    },
    "NAF": {"covariance_scale": 0.0},
    "PICNN": {"n_rounds": 5, "entropy_coef": 0.002},
    "QTOpt": {"n_rounds": 2, "n_samples": 24, "n_elites": 4, "n_critics": 1},
    "WireFitting": {"n_wires": 32},
}


def check_format(path: PathOrFile, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}, which is newer than {FORMAT_VERSION}: upgrade sb3_actor_expert")


def read_saved_model(path: PathOrFile, algorithm: str, replaced: Collection[str]) -> dict[str, Any]:
    """
    A model's attributes as JSON. Refuse a file that is damaged, newer or another algorithm's, before any unpickling.

    :param replaced: The attributes that the caller gives anew
    """
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_path(path, "r", suffix="zip")) if isinstance(path, str | Path) else path
        with refusing_damage(path, "model"), zipfile.ZipFile(file) as archive:
            data: dict[str, Any] = json.loads(archive.read("data"))
            system = archive.read("system_info.txt").decode() if "system_info.txt" in archive.namelist() else ""
    if data.get("_algorithm") != algorithm:
        raise ValueError(f"{path} was saved by {data.get('_algorithm', 'another algorithm')}, not by {algorithm}")
    check_format(path, data["_format_version"])
    # `lr_schedule` is built again from `learning_rate`, and never called
    _check_bytecode(path, {name: data[name] for name in data if name not in (*replaced, "lr_schedule")}, system)
    return data


def _check_bytecode(path: PathOrFile, attributes: dict[str, Any], system: str) -> None:
    """A lambda, or a class from the script that trained, is saved as bytecode. Another Python would crash in running it."""
    python = re.search(r"Python: (\d+)\.(\d+)", system)
    if python is None or (int(python[1]), int(python[2])) == sys.version_info[:2]:
        return
    pickles = {name: value.get(":serialized:", "") for name, value in attributes.items() if isinstance(value, dict)}
    if names := [name for name, pickled in pickles.items() if b"CodeType" in base64.b64decode(pickled)]:
        replacements = ", ".join(f'"{name}": ...' for name in names)
        raise ValueError(
            f"{path} holds your own code as bytecode of Python {python[1]}.{python[2]}, which this Python cannot run. "
            f"Pass what you trained with to `load` again, as `custom_objects={{{replacements}}}`."
        )


def missing_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """The algorithms' arguments that were added after this model was saved, with the values that it gets."""
    if saved["_format_version"] > 1:
        return {}
    shared = {"target_update_interval": 1, "pessimism": 1.0, "max_hold": 1, "recency": 0.0}
    averaging = None if saved["policy_kwargs"].get("average_actor", True) else 0.0
    return shared | {"one_component_per_peak": True, "smoothing": 0.0, "caution": None, "focus": 0.0, "averaging": averaging}


def migrate_model(attributes: dict[str, Any], lineage: list[str]) -> None:
    """
    Bring the attributes of a loaded model to the current format, in place.

    :param lineage: The names of the model's class and of its base classes
    """
    if attributes.get("_format_version") == 1:
        own_defaults = next((_FORMAT_1_OWN_DEFAULTS[name] for name in lineage if name in _FORMAT_1_OWN_DEFAULTS), {})
        extractor = _FORMAT_1_EXTRACTORS.get(attributes["policy_class"].default_features_extractor)
        attributes["_policy_defaults"] = _FORMAT_1_POLICY_DEFAULTS | own_defaults | {"features_extractor_class": extractor}
        attributes["_default_rate"] = 1.2e-3
        attributes.pop("action_decay", None)
        if "ActorExpert" in lineage:
            attributes["policy_kwargs"] = _without_averaging({"average_actor": True} | attributes["policy_kwargs"])
    attributes["_format_version"] = FORMAT_VERSION


def _without_averaging(arguments: dict[str, Any]) -> dict[str, Any]:
    """Format 1 acted by a running average of the Actor, which now becomes the Actor. Its extractor was never shared."""
    if arguments.pop("average_actor", False) and arguments.get("share_features_extractor"):
        arguments["share_features_extractor"] = False
    return arguments


def migrate_policy_arguments(arguments: dict[str, Any], make_normalizer: Callable[..., nn.Module]) -> dict[str, Any]:
    """The constructor's arguments from a policy's file, or an Actor's, in the current format."""
    if "normalizer" in arguments:
        # An Actor's file pickles it, with the attributes that it had then. Its statistics come with the weights.
        enabled, center_images = (
            len(getattr(arguments["normalizer"], name, ())) > 0 for name in ("standardizers", "backgrounds")
        )
        space, normalize_images = arguments["observation_space"], arguments["normalize_images"]
        arguments["normalizer"] = make_normalizer(space, enabled, normalize_images, center_images)
    return _without_averaging(arguments)


def migrate_weights(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """The state dict of a policy, or of an Actor, in the current format. It gives the same actions and values."""
    is_policy = "critic.value_scale.center_and_radius" in saved
    if "n_transitions" in saved or not (is_policy or "n_averaged" in saved):
        return saved

    weights = copy.copy(saved)  # With the metadata that torch attaches
    assert isinstance(weights, dict)
    for name, tensor in saved.items():
        if averaged := re.fullmatch(r"(actor\.|)averaged\.([01])\.(.*)", name):
            prefix, index, rest = averaged.groups()
            weights[f"{prefix}{('features_extractor', 'net')[int(index)]}.{rest}"] = weights.pop(name)
        elif name in ("n_averaged", "actor.n_averaged"):
            del weights[name]
        elif re.fullmatch(r"(actor\.|)net\.\d+\.(weight|bias)", name):
            weights[f"{name}_lead"] = th.zeros_like(tensor)
        elif name.endswith(".fourth_moment"):
            prefix = name.removesuffix("fourth_moment")
            del weights[name], weights[f"{prefix}variance"]
            center, inverse_spread = weights.pop(f"{prefix}mean"), saved[f"{prefix}inverse_spread"]
            varies = inverse_spread > 0
            statistics = {
                "center": center,
                "last_reading": center,
                "log_spread": th.where(varies, -inverse_spread.log(), 0.0),
                "variety": varies.double(),
                "compression": tensor.new_zeros(()),
            }
            weights.update({prefix + key: value for key, value in statistics.items()})
    if is_policy:
        # The nearest that format 1 has is the number of updates
        counts = [float(tensor) for name, tensor in saved.items() if name.endswith(("standardizers.0.count", ".n_averaged"))]
        weights["n_transitions"] = th.tensor(max(counts, default=0.0))
    return weights


def migrate_optimizer(saved: dict[str, Any], optimizer: th.optim.Optimizer) -> dict[str, Any]:
    """An optimizer's state dict in the current format. Format 1 left out the weights that were built frozen."""
    weights, groups = optimizer.param_groups[0]["params"], saved.get("param_groups", [])
    trained = [index for index, weight in enumerate(weights) if weight.requires_grad]
    if len(groups) != 1 or not len(groups[0]["params"]) == len(trained) < len(weights):
        return saved
    return {
        "state": {trained[index]: state for index, state in saved["state"].items()},
        "param_groups": [groups[0] | {"params": list(range(len(weights)))}],
    }
