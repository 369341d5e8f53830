"""What each agent has learned after some seconds of one core. Starting the command twice uses two cores."""

import argparse
import importlib
import itertools
import json
import math
import os
import re
import subprocess
import sys
from typing import Any, NamedTuple

import gymnasium as gym
import pandas as pd
import torch as th
from scipy import stats

from benchmarks import store
from benchmarks.arguments import resolved_arguments
from benchmarks.clock import N_EPISODES, Clock
from benchmarks.isolation import empty_compile_cache, in_new_process
from benchmarks.report import as_markdown, draw_panels, summarize, write_table
from benchmarks.suites import LOCOMOTION
from benchmarks.tasks import mean_return


class Agent(NamedTuple):
    label: str
    seconds: int
    #: The path of its class, if it has SB3's API
    algorithm: str | None = None
    effort: str | None = None


AGENTS = {
    "ours": Agent("Actor-Expert", 200, "sb3_actor_expert.ActorExpert"),
    "low": Agent('Actor-Expert, effort="low"', 100, "sb3_actor_expert.ActorExpert", "low"),
    "sb3": Agent("SB3 SAC", 200, "stable_baselines3.SAC"),
    "sbx": Agent("SBX SAC", 200, "sbx.SAC"),
    "rltools": Agent("RLtools SAC", 200),
}
#: The README shows this task, for the agents that run with their defaults
HEADLINE_TASK = "HalfCheetah-v5"


def run(agent: Agent, env: str, seed: int) -> dict[str, Any]:
    if agent.algorithm is None:
        command = [sys.executable, "-m", "benchmarks.rltools_sac", env, str(seed), str(agent.seconds)]
        return json.loads(subprocess.check_output(command, cwd=store.ROOT).splitlines()[-1])
    package, name = agent.algorithm.split(".")
    if package == "sbx":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # The only limit that JAX honours
    th.set_num_threads(1)
    algorithm, kwargs = getattr(importlib.import_module(package), name), {"effort": agent.effort} if agent.effort else {}
    clock = Clock(
        agent.seconds, lambda: mean_return(lambda obs: model.predict(obs, deterministic=True)[0], gym.make(env), N_EPISODES)
    )
    model = algorithm("MlpPolicy", gym.make(env), seed=seed, device="cpu", **kwargs)
    model.learn(math.inf, lambda *_: clock.goes_on(model.num_timesteps))
    return clock.curve | {"arguments": resolved_arguments(model)}


def report() -> None:
    order = [agent.label for agent in AGENTS.values()]
    results = pd.DataFrame(store.read("race")).sort_values("agent", key=lambda labels: labels.map(order.index), kind="stable")
    results["final"] = results["returns"].str[-1]
    table = results.pivot_table("final", "agent", "env", aggfunc=summarize, sort=False).reindex(columns=LOCOMOTION)
    means = results.pivot_table("final", "agent", "env").reindex(columns=LOCOMOTION).dropna()
    table["geometric mean"] = means.apply(lambda finals: f"{stats.gmean(finals):.0f}", axis=1)
    table.insert(0, "seconds", table.index.map({agent.label: agent.seconds for agent in AGENTS.values()}))
    table.insert(1, "seeds", results.groupby("agent")["seed"].nunique())
    write_table("race", table.reset_index())

    results = results.assign(name=results["agent"], x=results["seconds"])
    draw_panels("race", results, LOCOMOTION, "CPU seconds")
    headline = results[(results["env"] == HEADLINE_TASK) & (results["agent"] != AGENTS["low"].label)]
    draw_panels("headline", headline, [HEADLINE_TASK], "CPU seconds on one core")
    write_headline(headline)


def write_headline(runs: pd.DataFrame) -> None:
    """The README cannot include a file, so its table is written between two markers."""
    columns = {"return after 200 seconds": "final", "steps taken": "n_steps"}
    groups = runs.assign(n_steps=runs["steps"].str[-1]).groupby("agent", sort=False)
    table = groups.agg(**{name: (column, lambda values: f"{values.mean():,.0f}") for name, column in columns.items()})
    text, readme = f"\n{as_markdown(table.reset_index())}\n", store.ROOT / "README.md"
    readme.write_text(re.sub(r"(?s)(?<=<!-- benchmarks.race -->\n).*?(?=<!-- end -->)", text, readme.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", default=LOCOMOTION)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS))
    args = parser.parse_args()
    for seed, env, agent in itertools.product(args.seeds, args.envs, map(AGENTS.get, args.agents)):
        with empty_compile_cache():
            store.record_once("race", {"agent": agent.label, "env": env, "seed": seed}, in_new_process, run, agent, env, seed)
    report()


if __name__ == "__main__":
    main()
