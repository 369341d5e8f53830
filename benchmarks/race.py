"""What each agent has learned after some seconds of one core. Starting the command twice uses two cores."""

import argparse
import itertools
import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th
from matplotlib.figure import Figure
from scipy import stats

from benchmarks import store
from benchmarks.arguments import resolved_arguments
from benchmarks.isolation import empty_compile_cache, in_new_process
from benchmarks.report import summarize, write_figure, write_table
from benchmarks.runner import cpu_seconds
from benchmarks.suites import LOCOMOTION
from benchmarks.tasks import mean_return
from sb3_actor_expert import ActorExpert

OURS, PEER = 'Actor-Expert, effort="low"', "RLtools SAC"
SECONDS = {OURS: 100, PEER: 200}
EVALUATION_INTERVAL, N_EPISODES = 25, 5


class Clock:
    """Evaluates at fixed times, and leaves out the time that takes."""

    def __init__(self, seconds: float, evaluate: Callable[[], float]):
        self.budget, self.evaluate, self.start = seconds, evaluate, cpu_seconds()
        self.curve: dict[str, list[float]] = {"seconds": [], "steps": [], "returns": []}

    def goes_on(self, step: int) -> bool:
        if step % 100 or (now := cpu_seconds()) - self.start < EVALUATION_INTERVAL * (len(self.curve["steps"]) + 1):
            return True
        elapsed = now - self.start
        for name, value in zip(self.curve, (elapsed, step, self.evaluate()), strict=True):
            self.curve[name].append(round(value, 1))
        self.start += cpu_seconds() - now
        return elapsed < self.budget


def run_ours(env: str, seed: int) -> dict[str, Any]:
    th.set_num_threads(1)
    clock = Clock(
        SECONDS[OURS], lambda: mean_return(lambda obs: model.predict(obs, deterministic=True)[0], gym.make(env), N_EPISODES)
    )
    model = ActorExpert("MlpPolicy", gym.make(env), effort="low", seed=seed, device="cpu")
    model.learn(math.inf, lambda *_: clock.goes_on(model.num_timesteps))
    return clock.curve | {"arguments": resolved_arguments(model)}


def run_peer(env: str, seed: int) -> dict[str, Any]:
    import rltools

    def make_env() -> gym.Env:
        scaled = gym.wrappers.RescaleAction(gym.make(env), np.float32(-1), np.float32(1))
        scaled.reset(seed=seed)
        return scaled

    # Its compiling is not counted
    limits = {"STEP_LIMIT": 10**7, "REPLAY_BUFFER_CAP": 10**6, "EPISODE_STEP_LIMIT": 1000}
    state = rltools.SAC(make_env, enable_evaluation=False, interface_name=env.split("-")[0], **limits).State(seed)
    clock = Clock(SECONDS[PEER], lambda: mean_return(state.action, make_env(), N_EPISODES))
    for step in itertools.count(1):
        state.step()
        if not clock.goes_on(step):
            break
    return clock.curve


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
