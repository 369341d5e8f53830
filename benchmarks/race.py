"""What each agent has learned after some seconds of one core. Starting the command twice uses two cores."""

import argparse
import itertools
import json
import math
import subprocess
import sys
from typing import Any

import gymnasium as gym
import pandas as pd
import torch as th
from matplotlib.figure import Figure
from scipy import stats

from benchmarks import store
from benchmarks.arguments import resolved_arguments
from benchmarks.clock import N_EPISODES, Clock
from benchmarks.isolation import empty_compile_cache, in_new_process
from benchmarks.report import summarize, write_figure, write_table
from benchmarks.suites import LOCOMOTION
from benchmarks.tasks import mean_return
from sb3_actor_expert import ActorExpert

OURS, PEER = 'Actor-Expert, effort="low"', "RLtools SAC"
SECONDS = {OURS: 100, PEER: 200}


def run_ours(env: str, seed: int) -> dict[str, Any]:
    th.set_num_threads(1)
    clock = Clock(
        SECONDS[OURS], lambda: mean_return(lambda obs: model.predict(obs, deterministic=True)[0], gym.make(env), N_EPISODES)
    )
    model = ActorExpert("MlpPolicy", gym.make(env), effort="low", seed=seed, device="cpu")
    model.learn(math.inf, lambda *_: clock.goes_on(model.num_timesteps))
    return clock.curve | {"arguments": resolved_arguments(model)}


def run_peer(env: str, seed: int) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.rltools_sac", env, str(seed), str(SECONDS[PEER])]
    return json.loads(subprocess.check_output(command, cwd=store.ROOT).splitlines()[-1])


def report() -> None:
    results = pd.DataFrame(store.read("race"))
    results["final"], results["n_steps"] = results["returns"].str[-1], results["steps"].str[-1]
    table = results.pivot_table("final", "agent", "env", aggfunc=summarize, sort=False)
    means = results.pivot_table("final", "agent", "env").dropna(axis=1)
    table["geometric mean"] = means.apply(stats.gmean, axis=1).round().astype(int)
    table.insert(0, "seconds", table.index.map(SECONDS))
    table.insert(1, "seeds", results.groupby("agent")["seed"].nunique())
    write_table("race", table.reset_index())

    figure = Figure(figsize=(11, 2.8), layout="constrained")
    for task, ax in zip(LOCOMOTION, figure.subplots(1, len(LOCOMOTION)), strict=True):
        for run in results[results["env"] == task].itertuples():
            ax.plot(run.seconds, run.returns, ".-", color=f"C{list(SECONDS).index(run.agent)}", label=run.agent)
        ax.set(title=task, xlabel="CPU seconds", xlim=0, ylabel="return" * (task == LOCOMOTION[0]))
    lines = {line.get_label(): line for ax in figure.axes for line in ax.lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False)
    write_figure("race", figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", default=LOCOMOTION)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--agents", nargs="+", choices=["ours", "rltools"], default=["ours", "rltools"])
    args = parser.parse_args()
    agents = {"ours": (OURS, run_ours), "rltools": (PEER, run_peer)}
    for seed, env, (agent, run) in itertools.product(args.seeds, args.envs, map(agents.get, args.agents)):
        with empty_compile_cache():
            store.record_once("race", {"agent": agent, "env": env, "seed": seed}, in_new_process, run, env, seed)
    report()


if __name__ == "__main__":
    main()
