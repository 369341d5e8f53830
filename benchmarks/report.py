"""Writes the tables and figures that the docs include, so that no number is copied by hand."""

from pathlib import Path

import pandas as pd
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GENERATED = Path(__file__).parent.parent / "docs" / "generated"


def summarize(values: pd.Series) -> str:
    largest = values.abs().max()
    digits = 2 if largest < 10 else 1 if largest < 100 else 0
    spread = f" ({values.min():.{digits}f} to {values.max():.{digits}f})" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{spread}"


def distinct(values: pd.Series) -> str:
    return ", ".join(values.unique())


def as_markdown(table: pd.DataFrame) -> str:
    rows = [list(table.columns), ["---"] * len(table.columns), *table.fillna("not run").to_numpy().tolist()]
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def write_table(name: str, table: pd.DataFrame) -> None:
    GENERATED.mkdir(exist_ok=True)
    (GENERATED / f"{name}.md").write_text(text := as_markdown(table))
    print(text)


def draw_curves(ax: Axes, results: pd.DataFrame, names: list[str], legend: bool) -> None:
    """Mean return against steps for each ``name``, with a band of one standard error over the seeds."""
    points = results.assign(
        step=[[run.steps * (i + 1) / len(run.returns) for i in range(len(run.returns))] for run in results.itertuples()]
    )
    points = points.explode(["step", "returns"]).astype({"step": float, "returns": float}).reset_index()
    seaborn.lineplot(points, x="step", y="returns", hue="name", hue_order=names, errorbar="se", legend=False, ax=ax)
    ax.set(xlabel="steps", ylabel="return")
    if legend:
        handles = [ax.plot([], [], color=color)[0] for color in seaborn.color_palette(n_colors=len(names))]
        ax.figure.legend(handles, names, loc="outside upper center", ncols=len(names), frameon=False)


def draw_panels(name: str, results: pd.DataFrame, tasks: list[str], x_label: str, marks: pd.Series | None = None) -> None:
    """
    A panel for each task, with each run's ``returns`` against its ``x``, in the colour of its ``name``.

    :param marks: A return for each task, to draw as a line that has the name of the series
    """
    figure, names = Figure(figsize=(11 if len(tasks) > 1 else 7, 2.8), layout="constrained"), list(results["name"].unique())
    for task, ax in zip(tasks, figure.subplots(1, len(tasks), squeeze=False)[0], strict=True):
        for run in results[results["env"] == task].itertuples():
            ax.plot(run.x, run.returns, ".-", color=f"C{names.index(run.name)}", label=run.name)
        if marks is not None:
            ax.axhline(marks[task], color="gray", linestyle=":", label=marks.name)
        ax.set(title=task, xlabel=x_label, xlim=0, ylabel="return" * (task == tasks[0]))
    lines = {line.get_label(): line for ax in figure.axes for line in ax.lines}
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=len(lines), frameon=False)
    write_figure(name, figure)


def write_figure(name: str, figure: Figure) -> None:
    GENERATED.mkdir(exist_ok=True)
    figure.savefig(GENERATED / f"{name}.png", dpi=100)
