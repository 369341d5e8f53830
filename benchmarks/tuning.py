"""Counts Optuna trials an hour through the command, start-up and a cold compile cache included."""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import pandas as pd

from benchmarks.report import write_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000, help="of each trial")
    parser.add_argument("--trials", type=int, default=6)
    args = parser.parse_args()
    rows = []
    for algo in ("actor_expert", "sac"):
        flags = f"train --algo {algo} --env Pendulum-v1 -optimize -n {args.steps} --n-trials {args.trials} --sampler random"
        flags += " --pruner none --seed 0 --num-threads 1 --device cpu --no-optim-plots"
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": folder}
            subprocess.run([sys.executable, "-m", "sb3_actor_expert", *flags.split()], cwd=folder, env=env, check=True)
            seconds = time.perf_counter() - start
        counts = {"steps a trial": args.steps, "trials": args.trials, "seconds": round(seconds)}
        rows.append({"algorithm": algo} | counts | {"trials an hour": round(args.trials / seconds * 3600)})
    write_table("tuning", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
