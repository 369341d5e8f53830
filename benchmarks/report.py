"""Writes the tables that the docs include, so that a figure is never copied by hand."""

from pathlib import Path

import pandas as pd

GENERATED = Path(__file__).parent.parent / "docs" / "generated"


def summarize(values: pd.Series) -> str:
    digits = 2 if values.abs().max() < 10 else 0
    return f"{values.mean():.{digits}f} ({values.min():.{digits}f} to {values.max():.{digits}f})"


def write_table(name: str, table: pd.DataFrame) -> None:
    rows = [list(table.columns), ["---"] * len(table.columns), *table.fillna("not run").to_numpy().tolist()]
    text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
    GENERATED.mkdir(exist_ok=True)
    (GENERATED / f"{name}.md").write_text(text)
    print(text)
