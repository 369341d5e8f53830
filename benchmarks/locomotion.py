"""The score and the curves on the five MuJoCo tasks."""

import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.report import draw_panels, write_table
from benchmarks.suites import LOCOMOTION

# Means over seeds on the v4 tasks, from the per-seed files of https://github.com/dojeon-ai/SimbaV2
RANDOM = pd.Series([-289, 19, 3, -70, 120], LOCOMOTION)
TD3_AT_1M = pd.Series([10574, 3226, 3946, 3942, 5165], LOCOMOTION)
#: By the number of steps
PUBLISHED = {
    100_000: {"SAC": [6156, 1103, 690, 747, 632], "CrossQ": [8112, 2764, 3914, 2299, 2603]},
    1_000_000: {
        "SAC": [11321, 2787, 4536, 5734, 4826],
        "CrossQ": [12893, 2467, 6257, 6980, 10480],
        "SimbaV2": [12022, 4054, 6938, 7429, 10546],
    },
}


def score(task: str, returns: np.ndarray) -> np.ndarray:
    """0 is a random policy, and 1 is TD3 after a million steps."""
    return (returns - RANDOM[task]) / (TD3_AT_1M[task] - RANDOM[task])


def mean_score(means: pd.Series) -> float:
    """``means`` holds a return for each task."""
    return np.mean([score(task, means[task]) for task in LOCOMOTION])


def report_scores(suite: str, agents: dict[str, pd.DataFrame], published: pd.DataFrame) -> None:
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
    for name, means in published.items():
        rows.append(
            {"agent": f"{name}, published for v4", **means.astype(str), "score": f"{mean_score(means):.2f}", "IQM": ""}
        )
    write_table(f"{suite}_scores", pd.DataFrame(rows, columns=["agent", *LOCOMOTION, *statistics]))


def draw_runs(suite: str, agents: dict[str, pd.DataFrame], mark: pd.Series) -> None:
    runs = pd.concat(results.assign(name=name) for name, results in agents.items())
    runs["x"] = [np.linspace(0, run.steps / 1000, len(run.returns) + 1)[1:] for run in runs.itertuples()]
    draw_panels(suite, runs, [task for task in LOCOMOTION if task in set(runs["env"])], "thousands of steps", mark)


def report(suite: str, agents: dict[str, pd.DataFrame]) -> None:
    agents = {name: results for name, results in agents.items() if len(results)}
    steps = max(results["steps"].max() for results in agents.values())
    published = pd.DataFrame(PUBLISHED[steps], index=LOCOMOTION)
    report_scores(suite, agents, published)
    draw_runs(suite, agents, published["SAC"].rename(f"SAC at {steps:,} steps, published for v4"))
