import functools
import re
import shutil
import sys
import uuid
from pathlib import Path
from typing import Any, ClassVar

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import load_from_pkl

from sb3_actor_expert.common.arguments import check_int
from sb3_actor_expert.common.saving.checkpoint import Checkpoint
from sb3_actor_expert.common.saving.files import refusing_damage
from sb3_actor_expert.zoo.flags import CHECKPOINT_FOLDER, find_run, make_parser
from sb3_actor_expert.zoo.registry import ALGORITHMS


class ResumableManager(ExperimentManager):
    """The zoo's manager, for runs that start from data and that survive being killed."""

    #: The command sets these, since the zoo's ``train`` builds the manager from its own flags alone
    flags: ClassVar[Any] = make_parser().parse_args([])
    #: Whether the user chose the seed, or the zoo drew one
    has_seed: ClassVar[bool] = True

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._ours = self.algo in ALGORITHMS
        self._is_resumed = False
        flags = self.flags
        if (flags.data or flags.offline_updates is not None) and self.algo != "actor_expert":
            raise ValueError(f"--data and --offline-updates need --algo actor_expert, not {self.algo}")
        if flags.offline_updates is not None:
            check_int("--offline-updates", flags.offline_updates, low=0)
            if not flags.data:
                raise ValueError("--offline-updates needs --data")
        if flags.resume:
            self._find_run_to_resume()

    def _find_run_to_resume(self) -> None:
        if not self._ours:
            raise ValueError(f"--resume needs one of {', '.join(ALGORITHMS)}, not {self.algo}")
        if self.optimize_hyperparameters:
            raise ValueError("--resume is for one run. To go on with a search, repeat its --study-name.")
        run = find_run(self.log_path, self.env_name, self.seed if self.has_seed else None)
        if run is None:
            return
        folder, self.seed = run
        self.args.seed, self._is_resumed = self.seed, True
        self.save_path, self.params_path = str(folder), str(folder / self.env_name)
        if not self._checkpoint.exists() and (folder / f"{self.env_name}.zip").exists():
            print(f"{folder} has finished")
            sys.exit()
        with Checkpoint(self._checkpoint, {}):  # Refuses a run that is alive, before any of its files is touched
            print(f"Resuming {folder}, whose seed is {self.seed}")
            # A new monitor would overwrite these. The zoo's plots read every file with this ending.
            for path in folder.glob("*.monitor.csv"):
                if re.fullmatch(r"\d+\.monitor\.csv", path.name):
                    path.rename(path.with_name(f"{uuid.uuid4().hex[:8]}.{path.name}"))

    @property
    def _checkpoint(self) -> Path:
        return Path(self.save_path, CHECKPOINT_FOLDER)

    @property
    def _has_checkpoint(self) -> bool:
        return Checkpoint(self._checkpoint, {}).exists

    def _save_config(self, saved_hyperparams: dict[str, Any]) -> None:
        if not self._is_resumed:  # The checkpoint has yet to accept the settings
            super()._save_config(saved_hyperparams)

    def add_data(self, model: Any) -> None:
        for source in self.flags.data:
            if source.endswith(".pkl"):
                with refusing_damage(source, "replay buffer"):
                    source = load_from_pkl(source)
            model.add_data(source)

    def learn_offline(self, model: Any) -> None:
        if self.flags.offline_updates is not None:
            model.learn_offline(self.flags.offline_updates, progress_bar=self.show_progress)

    def setup_experiment(self) -> tuple[BaseAlgorithm, dict[str, Any]] | None:
        result: Any = super().setup_experiment()
        if result is not None and self._has_checkpoint:  # It holds the data, and what was learned from it
            with result[0]._open_checkpoint(self._checkpoint) as checkpoint:
                checkpoint.check()
        elif result is not None:
            self.add_data(result[0])
        return result

    def learn(self, model: BaseAlgorithm) -> None:
        if not self._ours:
            return super().learn(model)
        self._checkpoint.mkdir(exist_ok=True)  # Marks the run as unfinished
        if not self._has_checkpoint:
            self.learn_offline(model)
        # The zoo passes no further argument to `learn`, and hides whether Ctrl-C ended it
        learn, self._has_finished = functools.partial(model.learn, checkpoint=self._checkpoint), False  # type: ignore[call-arg]

        def learn_with_checkpoint(*args: Any, **kwargs: Any) -> None:
            del model.learn  # Or it would be saved with the model
            learn(*args, **kwargs)
            self._has_finished = True

        model.learn = learn_with_checkpoint  # type: ignore[method-assign, assignment]
        super().learn(model)

    def save_trained_model(self, model: BaseAlgorithm) -> None:
        super().save_trained_model(model)
        if getattr(self, "_has_finished", False):
            shutil.rmtree(self._checkpoint)  # It holds the replay buffer, which can take gigabytes
