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


def write_table(name: str, table: pd.DataFrame) -> None:
    rows = [list(table.columns), ["---"] * len(table.columns), *table.fillna("not run").to_numpy().tolist()]
    text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    GENERATED.mkdir(exist_ok=True)
    (GENERATED / f"{name}.md").write_text(text)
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


def write_figure(name: str, figure: Figure) -> None:
    GENERATED.mkdir(exist_ok=True)
    figure.savefig(GENERATED / f"{name}.png", dpi=100)
