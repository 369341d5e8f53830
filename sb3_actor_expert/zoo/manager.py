import contextlib
import inspect
import io
import os
import tempfile
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import yaml
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.utils import ALGOS, get_class_by_name
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_actor_expert.zoo import config
from sb3_actor_expert.zoo.runs import ResumableManager

CLASS_ARGUMENTS = ("activation_fn", "features_extractor_class", "optimizer_class")


class Manager(ResumableManager):
    """The zoo's manager, with our hyperparameter files and early errors."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        if self._ours and not inspect.signature(ExperimentManager).bind(*args, **kwargs).arguments.get("config"):
            self.config = str(config.PACKAGED / f"{self.algo}.yml")
        self.config = config.locate(self.config)

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        entry = config.clean(self._read_entry(), ALGOS[self.algo])
        return entry, OrderedDict(sorted(entry.items()))

    def _read_entry(self) -> dict[str, Any]:
        return self._read_yaml_entry() if self.config.endswith((".yml", ".yaml")) else super().read_hyperparameters()[0]

    def _read_yaml_entry(self) -> dict[str, Any]:
        """We parse the file as people type it, and the zoo picks the entry from a clean copy."""
        original = self.config
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as printed:
            self.config = clean_copy = os.path.join(folder, "hyperparams.yml")
            try:
                with open(clean_copy, "w") as file:
                    yaml.safe_dump(config.read_yaml(original), file, sort_keys=False)
                entry, _ = super().read_hyperparameters()
            except ValueError as error:
                raise ValueError(str(error).replace(clean_copy, original)) from error
            finally:
                self.config = original
        print(printed.getvalue().replace(clean_copy, original), end="")
        return entry

    @staticmethod
    def _preprocess_schedules(hyperparams: dict[str, Any]) -> dict[str, Any]:
        if isinstance(hyperparams.get("qf_learning_rate"), str):
            parsed = ExperimentManager._preprocess_schedules({"learning_rate": hyperparams["qf_learning_rate"]})
            hyperparams["qf_learning_rate"] = parsed["learning_rate"]
        return ExperimentManager._preprocess_schedules(hyperparams)

    def _preprocess_hyperparams(self, hyperparams: dict[str, Any]) -> Any:
        # The zoo evaluates `policy_kwargs` where only torch's classes have names. In a mapping, a dotted path names any class.
        if self._ours and isinstance(kwargs := hyperparams.get("policy_kwargs"), dict):
            paths = [key for key in CLASS_ARGUMENTS if isinstance(kwargs.get(key), str)]
            hyperparams["policy_kwargs"] = kwargs | {key: get_class_by_name(kwargs[key]) for key in paths}
        if self._ours and isinstance(path := hyperparams.get("constraint"), str):
            if "." not in path:
                raise ValueError(f"`constraint` must be the dotted path of a function, such as plant.limits, not {path!r}")
            hyperparams["constraint"] = get_class_by_name(path)
        result = super()._preprocess_hyperparams(hyperparams)
        if self._eval_env_kwargs_args is None:  # The zoo would evaluate without the file's `env_kwargs`
            self.eval_env_kwargs = self.env_kwargs
        return result

    def _chosen_policy_kwargs(self) -> Iterable[str]:
        """The names of those that the command line sets, and not only the file."""
        return config.evaluate_nested(self.custom_hyperparams or {}).get("policy_kwargs") or ()

    def _load_pretrained_agent(self, hyperparams: dict[str, Any], env: VecEnv) -> BaseAlgorithm:
        """The zoo would drop all of ``policy_kwargs``. Those that the command line sets apply, if the weights fit them."""
        changes = {name: hyperparams["policy_kwargs"][name] for name in self._chosen_policy_kwargs()} if self._ours else {}
        if changes:
            saved = ALGOS[self.algo].load(self.trained_agent)
            hyperparams["custom_objects"] = {"policy_kwargs": saved.policy_kwargs | changes}
        try:
            model = super()._load_pretrained_agent(hyperparams, env)
        except RuntimeError as error:
            if not changes or "state_dict" not in str(error):
                raise
            built = saved.policy._get_constructor_parameters()
            own = {name: built.get(name) for name, value in changes.items() if built.get(name) != value}
            raise ValueError(
                f"The weights in {self.trained_agent} do not fit the `policy_kwargs` {changes}: they have {own}. "
                "Leave out -i, or hold those that shape the networks at the model's values with -params."
            ) from error
        self._loaded_policy_kwargs = model.policy_kwargs
        return model

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if self._ours and self.continue_training:
            saved_hyperparams["policy_kwargs"] = self._loaded_policy_kwargs
        super()._save_config(saved_hyperparams)
