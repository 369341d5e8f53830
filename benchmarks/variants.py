"""Sets other arguments beside the defaults, on the tasks that the defaults were chosen with."""

import pandas as pd

from benchmarks import control_suite, locomotion
from benchmarks.report import distinct, summarize, write_table
from benchmarks.suites import LOCOMOTION
from benchmarks.tasks import DM_CONTROL_TUNING


def totals(results: pd.DataFrame) -> dict[str, str]:
    """A total for each group of tasks that was run in full."""
    means, found = results.groupby("task")["final"].mean(), {}
    if set(LOCOMOTION) <= set(means.index):
        found["MuJoCo, score"] = locomotion.mean_score(means)
    if set(DM_CONTROL_TUNING) <= set(means.index):
        found["DeepMind Control, sum over SimbaV2's"] = control_suite.share_of_simba(means, DM_CONTROL_TUNING)
    return {f"**{name}**": f"**{total:.2f}**" for name, total in found.items()}


def report(name: str, changed: pd.DataFrame, defaults: pd.DataFrame) -> None:
    changed, defaults = (runs.assign(task=runs["env"].str.removesuffix("-v0")) for runs in (changed, defaults))
    defaults = defaults[defaults["task"].isin(changed["task"])]
    agents = {"defaults": defaults} | dict(list(changed.groupby("label", sort=False)))
    table = pd.DataFrame(
        {agent: runs.groupby("task", sort=False)["final"].agg(summarize).to_dict() for agent, runs in agents.items()}
    )
    table["seeds"] = [" and ".join(str((runs["task"] == task).sum()) for runs in agents.values()) for task in table.index]
    table["commit"] = changed.groupby("task")["commit"].agg(distinct)
    sums = pd.DataFrame({agent: totals(runs) for agent, runs in agents.items()}).assign(seeds="", commit="")
    write_table(name, pd.concat([table, sums]).reset_index(names="task"))
