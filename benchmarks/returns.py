"""Measures what the defaults learn. Name the suites to run; the tables mark each result whose arguments are outdated."""

import argparse

import gymnasium as gym
import numpy as np
import pandas as pd

from benchmarks import control_suite, locomotion, variants
from benchmarks.report import distinct, summarize, write_table
from benchmarks.runner import load, run_missing
from benchmarks.suites import N_ACTIONS_EPISODES, suites
from benchmarks.tasks import EVALUATION_SEED


def report(name: str, results: pd.DataFrame) -> None:
    groups = results.rename(columns={"env": "task", "label": "agent"}).groupby(["task", "agent", "steps"], sort=False)
    columns = {"seeds": "count", "return: mean (lowest to highest)": summarize}
    if name == "bandit":
        columns["seeds above 1.4"] = lambda final: (final > 1.4).sum()
    table = groups["final"].agg(**columns)
    if name == "actions":
        table["regret"] = [regret(task, finals) for (task, *_), finals in groups["final"]]
    write_table(f"returns_{name}", table.assign(commit=groups["commit"].agg(distinct)).reset_index())


def regret(task: str, finals: pd.Series) -> str:
    env = gym.make(task).unwrapped
    if not hasattr(env, "best_return"):
        return ""
    starts = (env.reset(seed=EVALUATION_SEED + episode)[0] for episode in range(N_ACTIONS_EPISODES))
    return summarize(np.mean(list(map(env.best_return, starts))) - finals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites('cpu'))}")
    parser.add_argument("--envs", nargs="+", help="run only these")
    parser.add_argument("--agents", nargs="+", help="run only these")
    parser.add_argument("--seeds", nargs="+", type=int, help="run only these")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    for name in args.suites:
        runs = suites(args.device)[name]
        for field, wanted in {"env": args.envs, "label": args.agents, "seed": args.seeds}.items():
            runs = [run for run in runs if not wanted or getattr(run, field) in wanted]
        run_missing(runs)

    results = {name: load(runs) for name, runs in suites(args.device).items()}
    if args.device == "cpu":
        ours, sac = results["locomotion"], results.pop("sac")
        defaults = pd.concat([ours, results["dm_control"], results.pop("small")])
        for name in ("ablation", "efforts"):
            if len(results[name]):
                variants.report(name, results.pop(name), defaults)
        results["locomotion"] = pd.concat([ours, sac])
        if len(ours):
            locomotion.report("locomotion", {"Actor-Expert": ours, "SB3 SAC": sac})
        if len(results["long"]):
            locomotion.report("long", {"Actor-Expert": results["long"]})
        if len(results["dm_control"]):
            control_suite.report(results.pop("dm_control"))
        if len(results["pixels"]):
            control_suite.report_pixels(results.pop("pixels"))
    for name, finished in results.items():
        if len(finished):
            report(name if args.device == "cpu" else f"{name}_{args.device}", finished)


if __name__ == "__main__":
    main()
