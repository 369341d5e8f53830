"""Measures what the defaults learn. Name the suites to run; the tables show every finished run."""

import argparse
import itertools

from benchmarks.report import summarize, write_table
from benchmarks.runner import Run, load, run_missing

LOCOMOTION = ["HalfCheetah-v5", "Hopper-v5", "Walker2d-v5", "Ant-v5", "Humanoid-v5"]
DEFAULTS = "benchmarks/defaults.yml"


def suites(device: str) -> dict[str, list[Run]]:
    def runs(algos: list[str], envs: list[str], n_seeds: int, steps: int, **kwargs: int) -> list[Run]:
        return [
            Run(f"returns/{device}", algo, algo, env, seed, steps, DEFAULTS, device=device, **kwargs)
            for algo, env, seed in itertools.product(algos, envs, range(n_seeds))
        ]

    return {
        "pendulum": runs(["actor_expert"], ["Pendulum-v1"], 5, 8_000, n_evaluations=4, n_eval_episodes=50),
        "baselines": runs(
            ["naf", "wire_fitting", "picnn", "qt_opt"], ["Pendulum-v1"], 3, 15_000, n_evaluations=3, n_eval_episodes=50
        ),
        "bandit": runs(["actor_expert"], ["BimodalBandit-v0"], 30, 750, n_eval_episodes=1),
        "locomotion": runs(["actor_expert"], LOCOMOTION, 3, 100_000, n_evaluations=5),
        "sac": runs(["sac"], LOCOMOTION, 2, 100_000),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites('cpu'))}")
    parser.add_argument("--envs", nargs="+", help="run only these")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    for name in args.suites:
        run_missing(run for run in suites(args.device)[name] if not args.envs or run.env in args.envs)

    results = load(run for device in ("cpu", "cuda") for suite in suites(device).values() for run in suite)
    table = results.groupby(["env", "algo", "steps", "device"], sort=False)["final"].agg(seeds="count", final=summarize)
    write_table("returns", table.reset_index().rename(columns={"final": "final return: mean (lowest to highest)"}))


if __name__ == "__main__":
    main()
