"""
Runs learning benchmarks through the zoo.

A run is repeated only if its arguments now resolve differently, and a run in progress is locked.
So a benchmark resumes where it stopped, and starting the same command twice uses two cores.
"""

import argparse
import contextlib
import copy
import functools
import io
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import filelock
import numpy as np
import pandas as pd
import rl_zoo3.train
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback

from benchmarks import store
from benchmarks.arguments import as_json, resolved_arguments
from benchmarks.clock import cpu_seconds
from benchmarks.tasks import EVALUATION_SEED
from sb3_actor_expert.zoo import register
from sb3_actor_expert.zoo.config import ZOO_KEYS

#: A suite holds one row for each combination of these
IDENTITY = ("label", "env", "seed", "steps", "device")
OUTDATED = "\N{DAGGER}"
CHECKPOINTS = store.ROOT / "logs" / "benchmarks"


@dataclass(frozen=True)
class Run:
    """One training run. ``conf`` (relative to the repository) and ``params`` are the zoo's ``-conf`` and ``-params``."""

    suite: str
    label: str
    algo: str
    env: str
    seed: int
    steps: int
    conf: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    n_evaluations: int = 10
    n_eval_episodes: int = 10
    device: str = "cpu"
    #: Whether to keep a checkpoint, from which the run goes on after it is stopped. Only this package's algorithms can.
    resumes: bool = False

    @property
    def identity(self) -> tuple[Any, ...]:
        return tuple(getattr(self, key) for key in IDENTITY)

    @property
    def name(self) -> str:
        return "_".join(map(str, (self.suite, *self.identity)))


class Curve(EvalCallback):
    """Evaluates on the same episodes each time, and notes the training time so far."""

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, verbose=0, **kwargs)
        self._seconds: list[float] = []
        self._start = cpu_seconds()

    def _on_step(self) -> bool:
        if self.n_calls % self.eval_freq == 0:
            paused = cpu_seconds()
            self.eval_env.seed(EVALUATION_SEED)
            super()._on_step()
            self._seconds.append(round(paused - self._start, 1))
            self._start += cpu_seconds() - paused
        return True

    def points(self, was_resumed: bool) -> dict[str, list[float]]:
        """A checkpoint keeps the returns but not the clock, so a run that was resumed has no times."""
        returns = [round(float(np.mean(episodes)), 3) for episodes in self.evaluations_results]
        # Ten readings keep the files of densely evaluated runs small
        stride = max(len(returns) // 10, 1)
        return {"returns": returns, "seconds": [] if was_resumed else self._seconds[stride - 1 :: stride]}


@contextlib.contextmanager
def _set_up(run: Run) -> Iterator[tuple[Any, BaseAlgorithm, dict[str, Any]]]:
    """The zoo's manager, the model, and the entry of the hyperparameter file."""
    register()
    th.set_num_threads(1)
    with tempfile.TemporaryDirectory() as logs, contextlib.redirect_stdout(io.StringIO()):
        manager = rl_zoo3.train.ExperimentManager(
            argparse.Namespace(),
            run.algo,
            run.env,
            logs,
            n_timesteps=run.steps,
            eval_freq=-1,
            hyperparams=copy.deepcopy(run.params),
            seed=run.seed,
            verbose=0,
            device=run.device,
            config=run.conf and str(store.ROOT / run.conf),
        )
        yield manager, *manager.setup_experiment()


def arguments_of(run: Run) -> dict[str, Any]:
    """All that decides a run's result, besides its identity and the code."""
    return _arguments_of(json.dumps(asdict(replace(run, seed=0))))


@functools.cache
def _arguments_of(run_as_json: str) -> dict[str, Any]:
    run = Run(**json.loads(run_as_json))
    with _set_up(run) as (_, model, entry):
        outside = {key: value for key, value in entry.items() if key in ZOO_KEYS and key != "n_timesteps"}
    evaluation = {"n_evaluations": run.n_evaluations, "n_eval_episodes": run.n_eval_episodes}
    return {"algo": run.algo} | resolved_arguments(model) | as_json(outside) | evaluation


def train(run: Run) -> tuple[BaseAlgorithm, dict[str, Any]]:
    # A run goes on only with the package that it started with, whatever else was committed since
    checkpoint = CHECKPOINTS / store.git("rev-parse", "--short", "HEAD:sb3_actor_expert") / run.name
    was_resumed, options = run.resumes and checkpoint.exists(), {"checkpoint": checkpoint} if run.resumes else {}
    with _set_up(run) as (manager, model, _):
        curve = Curve(
            manager.create_envs(run.n_eval_episodes, eval_env=True),
            n_eval_episodes=run.n_eval_episodes,
            eval_freq=run.steps // run.n_evaluations // model.n_envs,
            log_path=manager.save_path,  # Without one, it keeps no list of its results
        )
        model.learn(run.steps, callback=[*manager.callbacks, curve], log_interval=None, **options)
    if run.resumes:
        shutil.rmtree(checkpoint)
    return model, curve.points(was_resumed)


def run_missing(runs: Iterable[Run]) -> None:
    """Train every run that has no current result and that no other process is training."""
    for run in runs:
        lock = store.RESULTS / f"{run.name}.lock"
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(lock, timeout=0):
            if not load([run])["current"].any():
                store.provenance()  # Before training, during which the checkout may move on
                _, curve = train(run)
                row = dict(zip(IDENTITY, run.identity, strict=True)) | curve | {"arguments": arguments_of(run)}
                store.record(run.suite, row, IDENTITY)
                print(run.name, curve["returns"][-1], flush=True)
            lock.unlink(missing_ok=True)


def load(runs: Iterable[Run]) -> pd.DataFrame:
    """
    The results of ``runs``, a row each. ``final`` is the return of the last model.

    A row is not ``current`` if its arguments now resolve differently. Its commit then has a mark, which the tables show.
    """
    stored = functools.cache(lambda suite: {tuple(row[key] for key in IDENTITY): row for row in store.read(suite)})
    rows = [
        row | {"final": row["returns"][-1], "current": row["arguments"] == arguments_of(run)}
        for run in runs
        if (row := stored(run.suite).get(run.identity))
    ]
    rows = [row | {"commit": row["commit"] + OUTDATED * (not row["current"])} for row in rows]
    return pd.DataFrame(rows, columns=[*IDENTITY, "commit", "cpu", "returns", "seconds", "final", "current"])
