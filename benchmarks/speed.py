"""Times `learn` end to end, with each library's defaults and one update a step. Run it on an otherwise idle machine."""

import argparse
import contextlib
import importlib
import itertools
import os
import resource
import time
from typing import Any

from benchmarks import store
from benchmarks.arguments import resolved_arguments
from benchmarks.isolation import empty_compile_cache, in_new_process

OUR_SIZE = {"batch_size": 112, "policy_kwargs": {"net_arch": [128, 128]}}
AGENTS = {
    "ActorExpert, compiled": ("sb3_actor_expert", "ActorExpert", {"compile": True}),
    "ActorExpert, eager": ("sb3_actor_expert", "ActorExpert", {"compile": False}),
    "ActorExpert, high effort, compiled": ("sb3_actor_expert", "ActorExpert", {"compile": True, "effort": "high"}),
    "SB3 SAC": ("stable_baselines3", "SAC", {}),
    "SB3 SAC, our widths and batch": ("stable_baselines3", "SAC", OUR_SIZE),
    "SB3 TD3": ("stable_baselines3", "TD3", {}),
    "TQC": ("sb3_contrib", "TQC", {}),
    "SBX SAC": ("sbx", "SAC", {}),
    "SBX TD3": ("sbx", "TD3", {}),
}
BASELINES = {
    f"{name}, {mode}": ("sb3_actor_expert", name, {"compile": mode == "compiled"})
    for name in ("NAF", "PICNN", "QTOpt", "WireFitting")
    for mode in ("compiled", "eager")
}
ENVS = ["Pendulum-v1", "HalfCheetah-v5", "Humanoid-v5"]
BURN_IN_STEPS = 130
N_WINDOWS = 5


def measure(label: str, env: str, threads: int, device: str, seconds: float) -> dict[str, Any]:
    """Runs in a process of its own, so that memory and compile caches are this agent's alone."""
    if device == "cpu":
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # The only limit that JAX honours
    os.environ["OMP_NUM_THREADS"] = str(threads)  # Without it, our `learn` would use one thread
    import gymnasium as gym
    import torch as th

    th.set_num_threads(threads)
    package, name, kwargs = (AGENTS | BASELINES)[label]
    model = getattr(importlib.import_module(package), name)("MlpPolicy", gym.make(env), seed=0, device=device, **kwargs)

    def timed(steps: int) -> float:
        start = time.perf_counter()
        model.learn(steps, reset_num_timesteps=False)
        if device == "cuda":
            th.cuda.synchronize()
        return time.perf_counter() - start

    start_up = timed(BURN_IN_STEPS)
    steps = max(int(20 / timed(20) * seconds / N_WINDOWS), 20)
    rates = sorted(steps / timed(steps) for _ in range(N_WINDOWS))
    return {
        "steps_per_second": round(rates[N_WINDOWS // 2], 1),
        "slowest": round(rates[0], 1),
        "fastest": round(rates[-1], 1),
        "start_up_seconds": round(start_up, 1),
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "arguments": resolved_arguments(model),
    }


def report(name: str) -> None:
    import pandas as pd  # Not at the top, where it would add to each agent's memory

    from benchmarks.report import distinct, write_table

    results = pd.DataFrame(store.read(f"speed_{name}"))
    results["task"] = results["env"].str.split("-").str[0] + results["threads"].map(lambda n: f", {n} thread" + "s" * (n > 1))
    half_range = (results["fastest"] - results["slowest"]) / 2
    results["rate"] = results["steps_per_second"].map("{:.0f}".format) + half_range.map(" ± {:.0f}".format)
    results["start_up"] = results["start_up_seconds"].map("{:.0f}".format)
    if "warm_start_up_seconds" in results:
        results["start_up"] += results["warm_start_up_seconds"].map(" ({:.0f})".format, na_action="ignore").fillna("")
    for column in ("rate", "start_up", "peak_megabytes") if name == "cpu" else ("rate",):
        table = results.pivot_table(column, "agent", "task", aggfunc="first", sort=False)
        table["commit"] = results.groupby("agent")["commit"].agg(distinct)
        write_table(f"speed_{name}_{column}", table.reset_index())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS | BASELINES, default=list(AGENTS))
    parser.add_argument("--baselines", action="store_const", dest="agents", const=list(BASELINES), help="time our other four")
    parser.add_argument("--envs", nargs="+", default=ENVS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=3, help="how long to time each cell")
    parser.add_argument("--cold", action="store_true", help="start from an empty compile cache, and time a warm start too")
    parser.add_argument("--name", default="cpu", help="of the result file and the tables")
    args = parser.parse_args()

    # Rates compare only within one run
    (store.RESULTS / f"speed_{args.name}.jsonl").unlink(missing_ok=True)
    for env, threads, label in itertools.product(args.envs, args.threads, args.agents):
        with empty_compile_cache() if args.cold else contextlib.nullcontext():
            row = in_new_process(measure, label, env, threads, args.device, args.seconds)
            if args.cold and "compiled" in label:
                row["warm_start_up_seconds"] = in_new_process(measure, label, env, threads, args.device, 0)["start_up_seconds"]
        cell = {"agent": label, "env": env, "threads": threads}
        store.record(f"speed_{args.name}", cell | row, identity=tuple(cell))
        print(*cell.values(), row["steps_per_second"], flush=True)
    report(args.name)


if __name__ == "__main__":
    main()
