import contextlib
import copy
import functools
import os
import shlex
import uuid
from collections.abc import Iterable
from typing import Any
from unittest import mock

import optuna
from gymnasium import spaces
from rl_zoo3.exp_manager import ExperimentManager
from rl_zoo3.hyperparams_opt import HYPERPARAMS_SAMPLER
from rl_zoo3.utils import ALGOS
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from sb3_actor_expert.zoo import studies
from sb3_actor_expert.zoo.config import evaluate_nested
from sb3_actor_expert.zoo.manager import Manager
from sb3_actor_expert.zoo.registry import ALGORITHMS, N_SHAPES
from sb3_actor_expert.zoo.search_space import merge


class TuningManager(Manager):
    """The zoo's manager, with searches that survive a bad trial or a dead worker, and trials that replay exactly."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._study: optuna.Study | None = None
        if self.trial_id is not None and self.study_name is None:
            raise ValueError("--trial-id needs --study-name")
        if self._ours and self.storage is None and (self.optimize_hyperparameters or self.trial_id is not None):
            self.storage = os.path.join(self.log_path, "optuna.log")
            # The folder's number alone comes round again once the folder is deleted
            self.study_name = self.study_name or f"{os.path.basename(self.save_path)}_{uuid.uuid4().hex[:6]}"
        # The zoo ignores trial 0 and drops the file's nested arguments, so trials are applied here
        self._replayed_trial, self.trial_id = self.trial_id, None
        self._replayed_arguments: dict[str, Any] = {}

    def _read_entry(self) -> dict[str, Any]:
        entry = super()._read_entry()
        if self._replayed_trial is None:
            return entry
        self._replayed_arguments = self._load_replayed_trial()
        print(f"Trial {self._replayed_trial} of study {self.study_name} sets {self._replayed_arguments}")
        return self._with_trial(entry, self._replayed_arguments)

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
        pinned = {key: entry[key] for key in self.custom_hyperparams or {} if key in entry}
        return merge(merge(evaluate_nested(entry), sampled), evaluate_nested(pinned))

    def _chosen_policy_kwargs(self) -> Iterable[str]:
        return [*super()._chosen_policy_kwargs(), *self._replayed_arguments.get("policy_kwargs", ())]

    def _preprocess_action_noise(self, hyperparams: dict[str, Any], saved_hyperparams: dict[str, Any], env: VecEnv) -> Any:
        # The zoo's only step that sees an environment before a search
        self._has_dict_observations = isinstance(env.observation_space, spaces.Dict)
        return super()._preprocess_action_noise(hyperparams, saved_hyperparams, env)

    def hyperparameters_optimization(self) -> None:
        if not self._ours:
            return super().hyperparameters_optimization()
        if self.flags.data:
            self._check_entry()
        assert self.storage is not None
        # The zoo takes only the name of a storage
        with mock.patch.object(optuna, "create_study", functools.partial(studies.create_study, self.storage)):
            super().hyperparameters_optimization()
        if self._study is not None:
            flags = ["--study-name", self._study.study_name, "--trial-id", str(self._study.best_trial.number)]
            print(f"To train with the best trial, pass {shlex.join(flags)}")

    def _check_entry(self) -> None:
        """Raise what is wrong with the user's own settings and data, for which every trial would be pruned."""
        with contextlib.closing(self.create_envs(1, no_log=True)) as env:
            self.add_data(ALGOS[self.algo](env=env, device=self.device, **self._hyperparams))

    def objective(self, trial: optuna.Trial) -> float:
        if not self._ours:
            return super().objective(trial)
        self._study = trial.study
        _, search_space = ALGORITHMS[self.algo]
        context = {
            "using_her_replay_buffer": self._hyperparams.get("replay_buffer_class") == HerReplayBuffer,
            "unsupported": self._unsupported(),
            "policy_kwargs": self._hyperparams.get("policy_kwargs"),
        }
        manager = copy.copy(self)  # Trials may run in threads
        manager._hyperparams = self._with_trial(
            self._hyperparams, search_space.sample(trial, self.n_actions, self.n_envs, context)
        )
        # A replay gives VecNormalize the trial's discount, so the trial must too
        manager.normalize_kwargs = self.normalize_kwargs | {"gamma": manager._hyperparams["gamma"]}
        # The zoo builds the trial's model by its name, so this trial gets a name that stands for our own way to build it
        name = manager.algo = f"{self.algo}, {uuid.uuid4()}"
        ALGOS[name], HYPERPARAMS_SAMPLER[name] = functools.partial(self._make_trial_model, trial), search_space.sample_once  # type: ignore[assignment]
        try:
            return ExperimentManager.objective(manager, trial)
        finally:
            del ALGOS[name], HYPERPARAMS_SAMPLER[name]

    def _unsupported(self) -> list[str]:
        """The dimensions of the search that this entry's replay buffer cannot follow, or that would undo its `effort`."""
        names = ["size"] if "effort" in (self.custom_hyperparams or {}) else []
        if self._hyperparams.get("replay_buffer_class") is not None:
            return [*names, "n_steps", "recency"]
        return [*names, "n_steps"] if self._has_dict_observations or self._hyperparams.get("optimize_memory_usage") else names

    def _make_trial_model(self, trial: optuna.Trial, **kwargs: Any) -> BaseAlgorithm:
        try:
            model: Any = ALGOS[self.algo](**kwargs)
            model._n_sharing_runs = max((self.max_total_trials or self.n_trials) / N_SHAPES, 1)
            self.add_data(model)
            self.learn_offline(model)
        except ValueError as error:  # A sampled value clashes with a fixed one, or it diverged offline
            kwargs["env"].close()
            self._check_entry()
            raise optuna.TrialPruned(str(error)) from error
        return model
