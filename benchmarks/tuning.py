"""Counts Optuna trials an hour through the command, with start-up and a cold compile cache."""

import subprocess
import sys
import tempfile

import pandas as pd

from benchmarks import store
from benchmarks.clock import cpu_seconds
from benchmarks.isolation import empty_compile_cache
from benchmarks.report import write_table

#: Steps a trial, and trials
BUDGETS = [(5_000, 8)]


def time_study(algo: str, steps: int, trials: int) -> int:
    flags = f"train --algo {algo} --env Pendulum-v1 -optimize -n {steps} --n-trials {trials} --sampler random"
    flags += " --pruner none --seed 0 --num-threads 1 --device cpu --no-optim-plots"
    with tempfile.TemporaryDirectory() as folder, empty_compile_cache():
        start = cpu_seconds()
        subprocess.run([sys.executable, "-m", "sb3_actor_expert", *flags.split()], cwd=folder, check=True)
        return round(cpu_seconds() - start)


def main() -> None:
    for steps, trials in BUDGETS:
        for algo in ("actor_expert", "sac"):
            row = {"algorithm": algo, "steps a trial": steps, "trials": trials, "seconds": time_study(algo, steps, trials)}
            store.record("tuning", row, identity=("algorithm", "steps a trial"))
    table = pd.DataFrame(store.read("tuning"))
    table["trials an hour"] = (3600 * table["trials"] / table["seconds"]).round().astype(int)
    write_table("tuning", table[["algorithm", "steps a trial", "trials", "seconds", "trials an hour", "commit"]])


if __name__ == "__main__":
    main()
