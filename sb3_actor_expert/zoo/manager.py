import contextlib
import copy
import functools
import inspect
import io
import os
import shlex
import tempfile
import uuid
from collections import OrderedDict
from typing import Any

import optuna
import rl_zoo3.exp_manager
import yaml
from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS, get_class_by_name
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_actor_expert.zoo import config
from sb3_actor_expert.zoo.registry import ALGORITHMS
from sb3_actor_expert.zoo.runs import ResumableManager
from sb3_actor_expert.zoo.search_space import NESTED, merge

CLASS_ARGUMENTS = ("activation_fn", "features_extractor_class", "optimizer_class")


class Manager(ResumableManager):
    """The zoo's manager, with our hyperparameter files, early errors, and trials that replay exactly."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._study: optuna.Study | None = None
        if self._ours and not inspect.signature(ExperimentManager).bind(*args, **kwargs).arguments.get("config"):
            self.config = str(config.PACKAGED / f"{self.algo}.yml")
        self.config = config.locate(self.config)

        if self.trial_id is not None and self.study_name is None:
            raise ValueError("--trial-id needs --study-name")
        if self._ours and self.storage is None and (self.optimize_hyperparameters or self.trial_id is not None):
            self.storage = os.path.join(self.log_path, "optuna.log")
            self.study_name = self.study_name or os.path.basename(self.save_path)
        # The zoo ignores trial 0 and drops the file's nested arguments, so trials are applied here
        self._replayed_trial, self.trial_id = self.trial_id, None

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        entry = self._read_yaml_entry() if self.config.endswith((".yml", ".yaml")) else super().read_hyperparameters()[0]
        if self._replayed_trial is not None:
            sampled = self._load_replayed_trial()
            print(f"Trial {self._replayed_trial} of study {self.study_name} sets {sampled}")
            entry = self._with_trial(entry, sampled)
        entry = config.clean(entry, ALGOS[self.algo])
        return entry, OrderedDict(sorted(entry.items()))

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

    def _load_replayed_trial(self) -> dict[str, Any]:
        if self.storage is None or self.study_name is None:
            raise ValueError("--trial-id needs --storage")
        if self.storage.endswith(".log") and not os.path.isfile(self.storage):
            raise FileNotFoundError(f"The Optuna journal {self.storage} does not exist")
        try:
            return self.load_trial(self.storage, self.study_name, self._replayed_trial)
        except LookupError as error:
            raise ValueError(
                f"The storage has no trial {self._replayed_trial} of {self.algo} in study {self.study_name!r}"
            ) from error

    def _with_trial(self, entry: dict[str, Any], sampled: dict[str, Any]) -> dict[str, Any]:
        """An entry with a trial's arguments on top. What ``-params`` sets wins, in a search as in a replay."""

        def evaluated(arguments: dict[str, Any]) -> dict[str, Any]:
            # The zoo evaluates these strings as Python, in this namespace
            strings = [key for key in NESTED if isinstance(arguments.get(key), str)]
            return arguments | {key: eval(arguments[key], vars(rl_zoo3.exp_manager)) for key in strings}

        pinned = {key: entry[key] for key in self.custom_hyperparams or {} if key in entry}
        return merge(merge(evaluated(entry), sampled), evaluated(pinned))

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
        return super()._preprocess_hyperparams(hyperparams)

    def hyperparameters_optimization(self) -> None:
        if self.flags.data:  # In a trial, the zoo would take an error in the data for divergence, and prune every one
            with contextlib.closing(self.create_envs(1, no_log=True)) as env:
                self.add_data(ALGOS[self.algo](env=env, device=self.device, **self._hyperparams))
        super().hyperparameters_optimization()
        if self._study is not None:
            flags = ["--study-name", self._study.study_name, "--trial-id", str(self._study.best_trial.number)]
            print(f"To train with the best trial, pass {shlex.join(flags)}")

    def objective(self, trial: optuna.Trial) -> float:
        if not self._ours:
            return super().objective(trial)
        self._study = trial.study
        _, search_space = ALGORITHMS[self.algo]
        uses_her = self._hyperparams.get("replay_buffer_class") == HerReplayBuffer
        sampled = search_space.sample(
            trial, self.n_actions, self.n_envs, {"using_her_replay_buffer": uses_her, "unsupported": self._unsupported()}
        )
        manager = copy.copy(self)  # Trials may run in threads
        manager._hyperparams = self._with_trial(self._hyperparams, sampled)
        # A replay gives VecNormalize the trial's discount, so the trial must too
        manager.normalize_kwargs = self.normalize_kwargs | {"gamma": manager._hyperparams["gamma"]}
        if not self.flags.data:
            return ExperimentManager.objective(manager, trial)
        # The zoo builds the trial's model by its name, so for this trial the name stands for a model with data
        name = manager.algo = f"{self.algo} with data, {uuid.uuid4()}"
        ALGOS[name], HYPERPARAMS_SAMPLER[name] = functools.partial(self._make_trial_model, trial), search_space.sample_once  # type: ignore[assignment]
        try:
            return ExperimentManager.objective(manager, trial)
        finally:
            del ALGOS[name], HYPERPARAMS_SAMPLER[name]

    def _unsupported(self) -> list[str]:
        """The dimensions of the search that this entry's replay buffer cannot follow."""
        if self._hyperparams.get("replay_buffer_class") is not None:
            return ["n_steps", "recency"]
        return ["n_steps"] if self._has_dict_observations or self._hyperparams.get("optimize_memory_usage") else []

    def _preprocess_action_noise(self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv) -> Any:
        # The zoo's only step that sees an environment before a search
        self._has_dict_observations = isinstance(env.observation_space, spaces.Dict)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def _make_trial_model(self, trial: optuna.Trial, **kwargs: Any) -> BaseAlgorithm:
        model = ALGOS[self.algo](**kwargs)
        self.add_data(model)
        try:
            self.learn_offline(model)
        except ValueError as error:
            kwargs["env"].close()
            raise optuna.TrialPruned(f"Trial {trial.number} failed offline: {error}") from error
        return model
