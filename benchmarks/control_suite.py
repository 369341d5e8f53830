"""The returns on DeepMind Control, beside published ones."""

import pandas as pd

from benchmarks.report import distinct, summarize, write_table
from benchmarks.tasks import DM_CONTROL_REPORT, DM_CONTROL_TUNING, PIXEL_TASKS

#: Means at 100,000 simulator steps, from the per-seed files of https://github.com/dojeon-ai/SimbaV2
PUBLISHED = pd.DataFrame(
    {
        "SimbaV2": [642, 804, 386, 47, 60, 453, 727, 89, 6, 132],
        "SAC": [178, 114, 165, 0, 266, 31, 475, 45, 6, 8],
    },
    index=DM_CONTROL_TUNING + DM_CONTROL_REPORT,
)
#: From 84 x 84 pixels, at 100,000 simulator steps
DRQ_V2 = dict(zip(PIXEL_TASKS, [626, 325, 359], strict=True))


def share_of_simba(means: pd.Series, tasks: list[str]) -> float:
    """The sum of the returns on ``tasks``, over SimbaV2's."""
    return means[tasks].sum() / PUBLISHED.loc[tasks, "SimbaV2"].sum()


def report_pixels(results: pd.DataFrame) -> None:
    groups = results.groupby(results["env"].str.removesuffix("-pixels-v0").rename("task"), sort=False)
    table = groups["final"].agg(**{"Actor-Expert, 42 x 42": summarize, "seeds": "count"})
    table.insert(1, "DrQ-v2, 84 x 84, published", table.index.map(DRQ_V2))
    table["minutes a run"] = groups["seconds"].agg(lambda runs: round(runs.str[-1].mean() / 60))
    write_table("pixels", table.assign(commit=groups["commit"].agg(distinct)).reset_index())


def report(results: pd.DataFrame) -> None:
    runs, rows = dict(list(results.groupby(results["env"].str.removesuffix("-v0")))), []
    for name, tasks in {"tuning": DM_CONTROL_TUNING, "report-only": DM_CONTROL_REPORT}.items():
        for task in tasks:
            finals = runs[task]["final"] if task in runs else pd.Series()
            ours = (
                {"Actor-Expert": summarize(finals), "seeds": len(finals), "commit": distinct(runs[task]["commit"])}
                if len(finals)
                else {}
            )
            rows.append({"task": task, **PUBLISHED.loc[task].astype(str)} | ours)
        if all(task in runs for task in tasks):
            agents = PUBLISHED.assign(**{"Actor-Expert": pd.Series({task: runs[task]["final"].mean() for task in tasks})})
            shares = {agent: f"**{share_of_simba(means, tasks):.2f}**" for agent, means in agents.items()}
            rows.append({"task": f"**{name} set, sum over SimbaV2's**", "seeds": "", "commit": ""} | shares)
    write_table("dm_control", pd.DataFrame(rows, columns=["task", "Actor-Expert", "SimbaV2", "SAC", "seeds", "commit"]))
