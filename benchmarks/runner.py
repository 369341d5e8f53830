"""
Runs learning benchmarks through the zoo, one small result file a run.

A finished run is never repeated, and a run in progress is locked. So a benchmark resumes where it stopped,
and starting the same command twice uses two cores.
"""

import argparse
import contextlib
import io
import json
import os
import resource
import tempfile
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import filelock
import pandas as pd
import rl_zoo3.train
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import EvalCallback

from benchmarks.isolation import empty_compile_cache, in_new_process
from sb3_actor_expert.zoo import register

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "results"
EVALUATION_SEED = 10_000


@dataclass(frozen=True)
class Run:
    """
    One training run. ``conf`` (relative to the repository) and ``params`` are the zoo's ``-conf`` and ``-params``.

    With a ``time_limit`` in seconds, it ends with an evaluation when that much time has gone into training.
    """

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
    time_limit: int | None = None

    @property
    def path(self) -> Path:
        return RESULTS / self.suite / f"{self.env}_{self.steps}" / f"{self.label}_{self.seed}.json"


def cpu_seconds() -> float:
    """The time of this process and of the compiler. It is the wall-clock time on a free core, however busy the machine is."""
    return sum(os.times()[:4])


class Curve(EvalCallback):
    """Evaluates on the same episodes each time, and notes the training time and the peak memory so far."""

    def __init__(self, *args: Any, time_limit: int | None, **kwargs: Any):
        super().__init__(*args, verbose=0, **kwargs)
        self.time_limit = time_limit
        self.points: dict[str, list[float]] = {"returns": [], "seconds": [], "megabytes": []}
        self._start = cpu_seconds()

    def _on_step(self) -> bool:
        out_of_time = self.time_limit is not None and cpu_seconds() - self._start >= self.time_limit
        if out_of_time:
            self.eval_freq = self.n_calls
        if self.n_calls % self.eval_freq == 0:
            paused = cpu_seconds()
            self.eval_env.seed(EVALUATION_SEED)
            super()._on_step()
            self.points["returns"].append(round(self.last_mean_reward, 3))
            self.points["seconds"].append(round(paused - self._start, 1))
            self.points["megabytes"].append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
            self._start += cpu_seconds() - paused
        return not out_of_time


def train(run: Run) -> tuple[BaseAlgorithm, dict[str, Any]]:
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
            hyperparams=dict(run.params),
            seed=run.seed,
            verbose=0,
            device=run.device,
            config=run.conf and str(ROOT / run.conf),
        )
        model, _ = manager.setup_experiment()
        curve = Curve(
            manager.create_envs(run.n_eval_episodes, eval_env=True),
            n_eval_episodes=run.n_eval_episodes,
            eval_freq=run.steps // run.n_evaluations // model.n_envs,
            time_limit=run.time_limit,
        )
        model.learn(run.steps, callback=[*manager.callbacks, curve], log_interval=None)
    # Time and memory change slowly: ten readings keep the files of densely evaluated runs small
    stride = max(run.n_evaluations // 10, 1)
    return model, {key: values if key == "returns" else values[stride - 1 :: stride] for key, values in curve.points.items()}


def _measure(run: Run) -> dict[str, Any]:
    return train(run)[1]


def _measure_cold(run: Run) -> dict[str, Any]:
    with empty_compile_cache():
        return in_new_process(_measure, run)


def run_missing(runs: Iterable[Run], cold: bool = False) -> None:
    """
    Train every run that has no result file and that no other process is training.

    :param cold: Give each run a process and a compile cache of its own, so that its time and memory are a first user's
    """
    for run in runs:
        run.path.parent.mkdir(parents=True, exist_ok=True)
        lock = run.path.with_suffix(".lock")
        with contextlib.suppress(filelock.Timeout), filelock.FileLock(lock, timeout=0):
            if not run.path.exists():
                result = asdict(run) | (_measure_cold(run) if cold else _measure(run))
                run.path.write_text(json.dumps(result, separators=(",", ":")) + "\n")
                print(f"{run.path.relative_to(RESULTS)}: {result['returns'][-1]} in {result['seconds'][-1]} s", flush=True)
            lock.unlink(missing_ok=True)


def load(runs: Iterable[Run]) -> pd.DataFrame:
    """The finished ones among ``runs``, a row each. ``final`` is the return of the last model."""
    rows = [json.loads(run.path.read_text()) for run in runs if run.path.exists()]
    columns = [*Run.__dataclass_fields__, "returns", "seconds", "megabytes", "final"]
    return pd.DataFrame([row | {"final": row["returns"][-1]} for row in rows], columns=columns)
