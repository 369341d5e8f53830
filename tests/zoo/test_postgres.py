"""Tuning on a real PostgreSQL server, with a worker that dies."""

import getpass
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from tests.zoo.helpers import COMMAND, TINY

PG_CTL = shutil.which("pg_ctl") or max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None)

pytestmark = pytest.mark.skipif(PG_CTL is None, reason="PostgreSQL's server is not installed (Debian: postgresql)")

# A worker whose environment has HANG set finishes one trial, and stalls in the next
STALLING_CALLBACK = """
import os, pathlib, time
from stable_baselines3.common.callbacks import BaseCallback

class Stall(BaseCallback):
    n_trials = 0

    def _on_training_start(self):
        Stall.n_trials += 1

    def _on_step(self):
        if "HANG" in os.environ and Stall.n_trials == 2 and self.num_timesteps == 35:
            pathlib.Path("stalled").touch()
            time.sleep(300)
        while "HANG" not in os.environ and Stall.n_trials == 2 and not pathlib.Path("killed").exists():
            time.sleep(0.1)
        return True
"""


@pytest.fixture
def storage():
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user or getpass.getuser())

        def pg_ctl(*args):
            subprocess.run([PG_CTL, "-D", "data", *args], cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        pg_ctl("initdb", "-o", "--auth=trust --username=optuna --no-sync --encoding=UTF8")
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        try:
            yield f"postgresql+psycopg2://optuna@127.0.0.1:{port}/postgres"
        finally:
            pg_ctl("stop", "-m", "immediate")


def test_a_killed_worker_loses_no_finished_trial(storage, tmp_path):
    study = optuna.create_study(storage=storage, study_name="shared", direction="maximize")
    (tmp_path / "stall.py").write_text(STALLING_CALLBACK)
    flags = f"train {TINY} -optimize --no-optim-plots --pruner none --eval-episodes 1 --max-total-trials 7"
    flags += f" --storage {storage} --study-name shared -params learning_starts:30 callback:'stall.Stall'"
    victim, survivor = (
        subprocess.Popen([COMMAND, *flags.split(), "--seed", seed], cwd=tmp_path, env=os.environ | {"PYTHONPATH": "."} | extra)
        for seed, extra in [("1", {"HANG": "1"}), ("2", {})]
    )
    try:
        for _ in range(1800):
            if (tmp_path / "stalled").exists() or victim.poll() is not None:
                break
            time.sleep(0.1)
        finished = {trial.number: trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}
        victim.kill()
        Path(tmp_path / "killed").touch()
        assert survivor.wait(timeout=180) == 0
    finally:
        victim.kill()
        survivor.kill()

    assert (tmp_path / "stalled").exists() and finished
    assert finished.items() <= {trial.number: trial.value for trial in study.trials}.items()
    assert sorted(trial.state.name for trial in study.trials) == ["COMPLETE"] * 6 + ["RUNNING"]
