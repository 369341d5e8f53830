"""Counts Optuna trials an hour through the command, with start-up and a cold compile cache. Finished studies are skipped."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.isolation import empty_compile_cache
from benchmarks.report import write_table
from benchmarks.runner import cpu_seconds

RESULTS = Path(__file__).parent / "results" / "tuning"
#: Steps a trial, and trials. The first trains eagerly, and the second compiles.
BUDGETS = [(1_000, 6), (10_500, 3)]


def time_study(algo: str, steps: int, trials: int) -> int:
    flags = f"train --algo {algo} --env Pendulum-v1 -optimize -n {steps} --n-trials {trials} --sampler random"
    flags += " --pruner none --seed 0 --num-threads 1 --device cpu --no-optim-plots"
    with tempfile.TemporaryDirectory() as folder, empty_compile_cache():
        start = cpu_seconds()
        subprocess.run([sys.executable, "-m", "sb3_actor_expert", *flags.split()], cwd=folder, check=True)
        return round(cpu_seconds() - start)


def main() -> None:
    RESULTS.mkdir(exist_ok=True)
    rows = []
    for steps, trials in BUDGETS:
        for algo in ("actor_expert", "sac"):
            path = RESULTS / f"{algo}_{steps}x{trials}.json"
            if not path.exists():
                path.write_text(json.dumps({"seconds": time_study(algo, steps, trials)}) + "\n")
            seconds = json.loads(path.read_text())["seconds"]
            rows.append([algo, steps, trials, seconds, round(trials / seconds * 3600)])
    write_table("tuning", pd.DataFrame(rows, columns=["algorithm", "steps a trial", "trials", "seconds", "trials an hour"]))


if __name__ == "__main__":
    main()
