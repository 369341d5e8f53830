"""The score and the curves on the five MuJoCo tasks."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.report import draw_panels, write_table
from benchmarks.suites import LOCOMOTION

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


def mean_score(means: pd.Series) -> float:
    """``means`` holds a return for each task."""
    return np.mean([score(task, means[task]) for task in LOCOMOTION])


def report_scores(agents: dict[str, pd.DataFrame]) -> None:
    statistics = {
        "score": lambda *tasks: np.mean([np.mean(task) for task in tasks]),
        "IQM": lambda *tasks: stats.trim_mean(np.concatenate(tasks), 0.25),
    }
    rows = []
    for name, results in agents.items():
        finals = {task: results["final"][results["env"] == task].to_numpy(float) for task in LOCOMOTION}
        row = {task: f"{ends.mean():.0f}" for task, ends in finals.items() if len(ends)}
        n_seeds = min(map(len, finals.values()))
        scores = [score(task, ends) for task, ends in finals.items()]
        for column, statistic in statistics.items() if n_seeds else ():
            row[column] = f"{statistic(*scores):.2f}"
            if n_seeds > 1:
                # Each task's seeds are resampled apart from the others'
                low, high = stats.bootstrap(scores, statistic, method="percentile", rng=0).confidence_interval
                row[column] += f" ({low:.2f} to {high:.2f})"
        rows.append({"agent": name} | row)
    for name in ("SAC", "CrossQ"):
        mean = mean_score(PUBLISHED[name])
        rows.append({"agent": f"{name}, published for v4", **PUBLISHED[name].astype(str), "score": f"{mean:.2f}", "IQM": ""})
    write_table("locomotion_scores", pd.DataFrame(rows, columns=["agent", *LOCOMOTION, *statistics]))


def draw_runs(agents: dict[str, pd.DataFrame]) -> None:
    runs = pd.concat(results.assign(name=name) for name, results in agents.items())
    runs["x"] = [np.linspace(0, run.steps / 1000, len(run.returns) + 1)[1:] for run in runs.itertuples()]
    published = PUBLISHED["SAC"].rename("SAC at 100,000 steps, published for v4")
    draw_panels("locomotion", runs, LOCOMOTION, "thousands of steps", published)


def report(ours: pd.DataFrame, sac: pd.DataFrame) -> None:
    agents = {name: results for name, results in {"Actor-Expert": ours, "SB3 SAC": sac}.items() if len(results)}
    report_scores(agents)
    draw_runs(agents)
