"""Reruns the poster's experiments, then draws their figures and writes their tables, which name each result's commit."""

import argparse
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.report import distinct, draw_curves, summarize, write_figure, write_table
from benchmarks.runner import Run, load, run_missing

# Label, which is also the preset's name -> zoo name
METHODS = {
    "ae": "actor_expert",
    "ae_plus": "actor_expert",
    "naf": "naf",
    "picnn": "picnn",
    "wire_fitting": "wire_fitting",
    "qt_opt": "qt_opt",
    "ddpg": "ddpg",
}
NAMES = dict(zip(METHODS, ["AE", "AE+", "NAF", "PICNN", "Wire-Fitting", "QT-Opt", "DDPG"], strict=True))
EXPLORATIONS = {"poster": {}, "matched": {"callback": "benchmarks.exploration.UniformExploration"}}
RATES = (1e-2, 1e-3, 1e-4)
SWEEP_SEEDS = range(100, 105)
BANDIT_SEEDS = range(30)


def bandit_runs(label: str, exploration: str, rate: float, seeds: range) -> list[Run]:
    algo = METHODS[label]
    rates = {"qf_learning_rate": rate, "learning_rate": rate / 10} if algo == "actor_expert" else {"learning_rate": rate}
    return [
        Run(
            "poster",
            f"{label}_{exploration}_{rate:g}",
            algo,
            "BimodalBandit-v0",
            seed,
            steps=750,
            conf=f"hyperparams/poster/{label}.yml",
            params=rates | EXPLORATIONS[exploration] | {"buffer_size": 750} | ({} if algo == "ddpg" else {"compile": True}),
            n_evaluations=150,
            n_eval_episodes=1,
        )
        for seed in seeds
    ]


def best_rate(label: str, exploration: str) -> float:
    """The rate with the best mean final reward in the sweep, whose seeds are not the reported ones."""
    return max(RATES, key=lambda rate: load(bandit_runs(label, exploration, rate, SWEEP_SEEDS))["final"].mean())


def domain_runs(label: str, full: bool) -> Iterator[Run]:
    for env in ("Pendulum-v1", "LunarLanderContinuous-v3", "HalfCheetah-v5", "Hopper-v5"):
        steps, n_seeds = (15_000, 5) if env == "Pendulum-v1" else (1_000_000 if full else 50_000, 3)
        for seed in range(10 if full else n_seeds):
            conf = f"hyperparams/poster/{label}.yml"
            yield Run("poster", label, METHODS[label], env, seed, steps, conf, n_eval_episodes=5)


def report_bandit() -> None:
    figure, rows = Figure(figsize=(9, 3.6), layout="constrained"), []
    for ax, exploration in zip(figure.subplots(1, 2, sharey=True), EXPLORATIONS, strict=True):
        frames = []
        for label, name in NAMES.items():
            rate = best_rate(label, exploration)
            frames.append(load(bandit_runs(label, exploration, rate, BANDIT_SEEDS)).assign(name=name))
            final = frames[-1]["final"]
            counts = {
                "high peak": (final > 1.2).sum(),
                "low peak or a slope": final.between(0.5, 1.2).sum(),
                "neither": (final < 0.5).sum(),
            }
            rows.append(
                {
                    "exploration": exploration,
                    "method": name,
                    "rate": f"{rate:g}",
                    "final reward": f"{final.mean():.2f} ± {final.sem():.2f}",
                }
                | counts
                | {"commit": distinct(frames[-1]["commit"])}
            )
        draw_curves(ax, pd.concat(frames), list(NAMES.values()), legend=exploration == "poster")
        ax.set(title=f"{exploration} exploration", ylabel="reward of the greedy action")
    write_table("poster_bandit", pd.DataFrame(rows))
    write_figure("poster_bandit", figure)


def report_domains(full: bool) -> None:
    results = pd.concat(load(domain_runs(label, full)).assign(name=name) for label, name in NAMES.items())
    figure, suffix = Figure(figsize=(9, 6), layout="constrained"), "_full" if full else ""
    for index, (env, runs) in enumerate(results.groupby("env", sort=False)):
        ax = figure.add_subplot(2, 2, index + 1, title=env)
        draw_curves(ax, runs, list(NAMES.values()), legend=index == 0)
    table = results.pivot_table("final", "name", "env", aggfunc=lambda ends: f"{summarize(ends)}, n={len(ends)}", sort=False)
    table["commit"] = results.groupby("name")["commit"].agg(distinct)
    write_table(f"poster_domains{suffix}", table.rename_axis("method").reset_index())
    write_figure(f"poster_domains{suffix}", figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=list(METHODS), help="none: only draw")
    parser.add_argument("--full", action="store_true", help="the poster's budget: 1M steps and 10 seeds")
    args = parser.parse_args()
    for label in args.methods:
        for exploration in EXPLORATIONS:
            sweep = [run for rate in RATES for run in bandit_runs(label, exploration, rate, SWEEP_SEEDS)]
            run_missing(sweep)
            if len(load(sweep)) == len(sweep):  # Otherwise the process that finishes the sweep goes on from it
                run_missing(bandit_runs(label, exploration, best_rate(label, exploration), BANDIT_SEEDS))
        run_missing(domain_runs(label, args.full))
    report_bandit()
    report_domains(args.full)


if __name__ == "__main__":
    main()
