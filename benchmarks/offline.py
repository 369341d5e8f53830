"""Learning from logs, beside d3rlpy, and then online. Starting the command twice uses two cores."""

import argparse
import contextlib
import io
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
import torch as th

from benchmarks import store
from benchmarks.arguments import resolved_arguments
from benchmarks.clock import cpu_seconds
from benchmarks.datasets import N_EPISODES, acting, dataset
from benchmarks.report import summarize, write_table
from benchmarks.tasks import mean_return
from sb3_actor_expert import ActorExpert

#: The logs, and the number of steps online that follow
CASES = {
    **dict.fromkeys(itertools.product(["Hopper-v5", "Walker2d-v5", "HalfCheetah-v5"], ["half-trained", "mixture"]), 33_000),
    ("Reactor-v0", "PI controller"): 4_000,
    ("MountainCarContinuous-v0", "10 demonstrations"): 6_000,
}
OURS, PEERS = "Actor-Expert", {"TD3+BC": "TD3PlusBCConfig", "IQL": "IQLConfig"}
#: The peers make at least as many updates as ours, which takes them more than twice as long
N_UPDATES = 15_000
#: Online, there is an evaluation after each of these shares of the steps. The early ones would show a dip.
CHECKS = (0.03, 0.1, 0.2, 0.4, 0.7, 1.0)


def learn_from_logs(env: str, kind: str, seed: int) -> tuple[ActorExpert, float]:
    """The model, and the seconds that it took."""
    path, start = dataset(env, kind), cpu_seconds()
    model = ActorExpert("MlpPolicy", gym.make(env), seed=seed, device="cpu").add_data(path).learn_offline(N_UPDATES)
    return model, round(cpu_seconds() - start, 1)


def evaluate(model: ActorExpert, env: str) -> float:
    return round(mean_return(acting(model, True), gym.make(env), N_EPISODES), 2)


def run_ours(env: str, kind: str, seed: int) -> dict[str, Any]:
    model, seconds = learn_from_logs(env, kind, seed)
    return {"offline": evaluate(model, env), "seconds": seconds, "arguments": resolved_arguments(model)}


def run_online(env: str, kind: str, seed: int) -> dict[str, Any]:
    model, _ = learn_from_logs(env, kind, seed)
    offline, checks, online = evaluate(model, env), {round(share * CASES[env, kind]) for share in CHECKS}, []
    model.learn(CASES[env, kind], lambda *_: model.num_timesteps not in checks or not online.append(evaluate(model, env)))
    training = round(float(np.mean(model.env.env_method("get_episode_rewards")[0])), 2)
    return {"offline": offline, "online": online, "training": training, "arguments": resolved_arguments(model)}


def run_peer(env: str, kind: str, seed: int, agent: str) -> dict[str, Any]:
    import d3rlpy
    from d3rlpy import preprocessing

    data, space, start = np.load(dataset(env, kind)), gym.make(env).action_space, cpu_seconds()
    d3rlpy.seed(seed)
    ends = data["terminations"], data["truncations"] & ~data["terminations"]
    # The scaling that each paper uses
    scalers = {"observation_scaler": preprocessing.StandardObservationScaler()}
    scalers |= {"reward_scaler": preprocessing.ReturnBasedRewardScaler(multiplier=1000.0)} if agent == "IQL" else {}
    with contextlib.redirect_stdout(io.StringIO()):
        episodes = d3rlpy.dataset.MDPDataset(
            *(data[key].astype(np.float32) for key in ("observations", "actions", "rewards")), *ends
        )
        model = getattr(d3rlpy.algos, PEERS[agent])(**scalers).create(device="cpu:0")
        model.fit(episodes, N_UPDATES, N_UPDATES, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    seconds = cpu_seconds() - start
    assert (space.low == -1).all() and (space.high == 1).all()  # Or d3rlpy would need an action scaler
    final = mean_return(lambda obs: model.predict(obs[None].astype(np.float32))[0], gym.make(env), N_EPISODES)
    return {"offline": round(final, 2), "seconds": round(seconds, 1)}


def measure(agent: str, env: str, kind: str, seed: int) -> dict[str, Any]:
    result = run_ours(env, kind, seed) if agent == OURS else run_peer(env, kind, seed, agent)
    return result | {"logged": round(float(np.load(dataset(env, kind))["logged_return"]), 2)}


def by_case(suite: str) -> Iterator[tuple[dict[str, str], pd.DataFrame]]:
    """The first cells of each row of a table, and the row's runs."""
    results = pd.DataFrame(store.read(suite))
    for env, kind in CASES if len(results) else ():
        if len(runs := results[(results["env"] == env) & (results["data"] == kind)]):
            yield {"task": env, "data": kind}, runs


def report_offline() -> None:
    rows = []
    for row, runs in by_case("offline"):
        finals = runs.groupby("agent")["offline"].agg(summarize)
        rows.append(row | {"logged": summarize(runs["logged"][:1])} | finals.reindex([OURS, *PEERS]).dropna().to_dict())
    costs = pd.DataFrame(store.read("offline")).groupby("agent").agg(seeds=("seed", "nunique"), seconds=("seconds", "median"))
    footer = [{"task": name, "data": "", "logged": ""} | costs[name].round().astype(int).to_dict() for name in costs]
    write_table("offline", pd.DataFrame(rows + footer))


def report_online() -> None:
    rows = []
    for row, runs in by_case("offline_to_online"):
        stages = {"before": runs["offline"], "worst check": runs["online"].map(min), "after": runs["online"].str[-1]}
        stages["training episodes"] = runs["training"]
        sizes = {"steps": CASES[row["task"], row["data"]], "seeds": len(runs)}
        rows.append(row | sizes | {name: summarize(values) for name, values in stages.items()})
    write_table("offline_to_online", pd.DataFrame(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="*", default=[env for env, _ in CASES])
    parser.add_argument("--agents", nargs="+", choices=[OURS, *PEERS], default=[OURS, *PEERS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--online", action="store_true", help="train ours on in the environment, for the second table")
    args = parser.parse_args()
    th.set_num_threads(1)
    for seed, (env, kind) in itertools.product(args.seeds, [case for case in CASES if case[0] in args.envs]):
        identity = {"env": env, "data": kind, "seed": seed}
        if args.online:
            store.record_once("offline_to_online", identity, run_online, env, kind, seed)
        else:
            for agent in args.agents:
                store.record_once("offline", {"agent": agent} | identity, measure, agent, env, kind, seed)
    (report_online if args.online else report_offline)()


if __name__ == "__main__":
    main()
