"""The version of saved files, and the migration of older ones."""

import contextlib
import json
import zipfile
from pathlib import Path
from typing import Any

import torch as th
from stable_baselines3.common.save_util import open_path
from torch import nn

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
}
_FORMAT_1_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "ActorExpert": {
        "n_components": 4,
        "min_std": 0.1,
        "average_actor": True,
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


def check_saved_model(path: PathOrFile, algorithm: str) -> None:
    """Refuse a file that is damaged, or that another algorithm or a newer format wrote, before anything is unpickled."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open_path(path, "r", suffix="zip")) if isinstance(path, str | Path) else path
        with refusing_damage(path, "model"), zipfile.ZipFile(file) as archive:
            data: dict[str, Any] = json.loads(archive.read("data"))
    if data.get("_algorithm") != algorithm:
        raise ValueError(f"{path} was saved by {data.get('_algorithm', 'another algorithm')}, not by {algorithm}")
    check_format(path, data["_format_version"])


def migrate_model(attributes: dict[str, Any], lineage: list[str]) -> None:
    """
    Bring the attributes of a loaded model to the current format, in place.

    :param lineage: The names of the model's class and of its base classes
    """
    if attributes.get("_format_version") == 1:
        own_defaults = next((_FORMAT_1_OWN_DEFAULTS[name] for name in lineage if name in _FORMAT_1_OWN_DEFAULTS), {})
        attributes["_policy_defaults"] = _FORMAT_1_POLICY_DEFAULTS | own_defaults
        attributes["_default_rate"] = 1.2e-3
    attributes["_format_version"] = FORMAT_VERSION
