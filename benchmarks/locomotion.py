"""The score, the curves and the time to SAC's return on the five MuJoCo tasks."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks import speed
from benchmarks.report import summarize, write_figure, write_table
from benchmarks.suites import ABLATION_STEPS, EQUAL_SECONDS, LOCOMOTION

STEPS = 100_000
#: Means over 10 seeds on the v4 tasks, from the per-seed files of https://github.com/dojeon-ai/SimbaV2
PUBLISHED = pd.DataFrame(
    {
        "random": [-289, 19, 3, -70, 120],
        "TD3 at 1M": [10574, 3226, 3946, 3942, 5165],
        "SAC": [6156, 1103, 690, 747, 632],
        "CrossQ": [8112, 2764, 3914, 2299, 2603],
    },
    index=LOCOMOTION,
)


def score(task: str, returns: np.ndarray) -> np.ndarray:
    """0 is a random policy, and 1 is TD3 after a million steps."""
    random, td3 = PUBLISHED.loc[task, ["random", "TD3 at 1M"]]
    return (returns - random) / (td3 - random)


def report_scores(agents: dict[str, pd.DataFrame]) -> None:
    statistics = {
        "score": lambda *tasks: np.mean([np.mean(task) for task in tasks]),
        "IQM": lambda *tasks: stats.trim_mean(np.concatenate(tasks), 0.25),
    }
    rows = []
    for name, results in agents.items():
        finals = {task: results["final"][results["env"] == task].to_numpy(float) for task in LOCOMOTION}
        row = {task: f"{ends.mean():.0f}" for task, ends in finals.items() if len(ends)}
        if min(map(len, finals.values())) >= 2:
            scores = [score(task, ends) for task, ends in finals.items()]
            for column, statistic in statistics.items():
                # Each task's seeds are resampled apart from the others'
                low, high = stats.bootstrap(scores, statistic, method="percentile", rng=0).confidence_interval
                row[column] = f"{statistic(*scores):.2f} ({low:.2f} to {high:.2f})"
        rows.append({"agent": name} | row)
    for name in ("SAC", "CrossQ"):
        mean = np.mean([score(task, value) for task, value in PUBLISHED[name].items()])
        rows.append({"agent": f"{name}, published for v4", **PUBLISHED[name].astype(str), "score": f"{mean:.2f}", "IQM": ""})
    write_table("locomotion_scores", pd.DataFrame(rows, columns=["agent", *LOCOMOTION, *statistics]))


def seconds_to_reach(target: float, runs: pd.DataFrame) -> float:
    """The time of the first evaluation at which the mean over the seeds is at least ``target``."""
    returns, seconds = (np.mean(runs[column].tolist(), axis=0) for column in ("returns", "seconds"))
    return min(seconds[returns >= target], default=np.inf)


def report_times(name: str, ours: pd.DataFrame, sac: pd.DataFrame, targets: pd.Series) -> None:
    """Our time to each task's target, beside the time that the two SACs take for all their steps."""
    rates = pd.read_json(speed.RESULTS / "locomotion.json").set_index(["agent", "env"])["steps_per_second"]
    rows, gains = [], []
    for task, sac_runs in sac.groupby("env", sort=False):
        seconds = seconds_to_reach(targets[task], ours[ours["env"] == task])
        peers = np.array([sac_runs["seconds"].str[-1].mean(), STEPS / rates["SBX SAC", task]])
        if seconds < np.inf:
            gains.append(peers / seconds)
            cells = [f"{seconds:.0f}", *(f"{peer:.0f} ({peer / seconds:.1f}x)" for peer in peers)]
        else:
            cells = ["not reached", *(f"{peer:.0f}" for peer in peers)]
        rows.append([task, f"{targets[task]:.0f}", *cells])
    rows.append([f"geometric mean of the {len(gains)} reached", "", "", *(f"{gain:.1f}x" for gain in stats.gmean(gains))])
    write_table(name, pd.DataFrame(rows, columns=["task", "return", "Actor-Expert", "SB3 SAC", "SBX SAC, estimated"]))


def by_task(results: pd.DataFrame) -> pd.DataFrame:
    table = results.pivot_table("final", "label", "env", aggfunc=summarize, sort=False)
    return table.rename_axis("agent").reset_index()


def report_equal_time(ours: pd.DataFrame, sac: pd.DataFrame, peers: pd.DataFrame) -> None:
    """The longer runs were evaluated by steps, so ours counts its last evaluation in time, and SAC's its first one after."""

    def at_limit(results: pd.DataFrame, offset: int) -> pd.DataFrame:
        finals = [run.returns[np.searchsorted(run.seconds, EQUAL_SECONDS) + offset] for run in results.itertuples()]
        return results.assign(final=finals)

    write_table("locomotion_equal_time", by_task(pd.concat([at_limit(ours, -1), at_limit(sac, 0), peers])))


def report_ablation(ours: pd.DataFrame, ablations: pd.DataFrame) -> None:
    """The defaults' row is read from their longer runs, which start in the same way."""
    ours = ours[ours["env"].isin(ABLATION_STEPS)]
    finals = [run.returns[len(run.returns) * ABLATION_STEPS[run.env] // run.steps - 1] for run in ours.itertuples()]
    write_table("ablation", by_task(pd.concat([ours.assign(label="defaults", final=finals), ablations])))


def draw_runs(agents: dict[str, pd.DataFrame]) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    for task, (by_steps, by_time) in zip(LOCOMOTION, figure.subplots(2, 5, sharey="col").T, strict=True):
        for index, (name, results) in enumerate(agents.items()):
            for run in results[results["env"] == task].itertuples():
                thousands = np.linspace(0, run.steps / 1000, len(run.returns) + 1)[1:]
                by_steps.plot(thousands, run.returns, color=f"C{index}", label=name)
                by_time.plot(np.array(run.seconds) / 60, run.returns, color=f"C{index}")
        for ax, label in [(by_steps, "thousands of steps"), (by_time, "minutes")]:
            ax.axhline(PUBLISHED.loc[task, "SAC"], color="gray", linestyle=":", label="SAC at 100,000 steps, published for v4")
            ax.set(xlabel=label, xlim=0, ylabel="return" * (task == LOCOMOTION[0]))
        by_steps.set_title(task)
    lines = {line.get_label(): line for ax in figure.axes[:5] for line in ax.lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False)
    write_figure("locomotion", figure)


def report(ours: pd.DataFrame, sac: pd.DataFrame) -> None:
    agents = {name: results for name, results in {"Actor-Expert": ours, "SB3 SAC": sac}.items() if len(results)}
    report_scores(agents)
    if len(sac):
        report_times("locomotion_times", ours, sac, sac.groupby("env")["final"].mean())
        report_times("locomotion_times_published", ours, sac, PUBLISHED["SAC"])
    draw_runs(agents)
