"""Prints a study's front as a small table."""

import math
from collections.abc import Sequence

import pandas as pd

from analysis.fronts.front import Front
from analysis.measures.metrics import METRICS, format_rate
from analysis.results.columns import CANDIDATE, CONFIGURATION, REFERENCE, SEED_STD
from orchestrator.console import console, print_table

_MAX_ROWS = 15


def print_front(fronts: Sequence[Front]) -> None:
    """The front and each cell's pick, on the first of the data sets, with the next one beside."""
    first = fronts[0]
    points = first.distinct
    shown = points[points["on_front"] | points["role"].isin(["final", CANDIDATE, REFERENCE])]
    if shown.empty:
        console.print("\n" + "\n".join(first.notes))
        return
    objective, higher = next(iter(first.objectives.items()))
    shown = shown.sort_values(["on_front", objective], ascending=[False, not higher])
    headers, columns = ["", "Configuration", "Seeds"], []
    for front in fronts[:2]:
        values = shown[CONFIGURATION].merge(front.distinct, on=CONFIGURATION, how="left")
        for name in [*front.objectives, *(["false_matches"] if front is first else [])]:
            title = METRICS[name].short if name in METRICS else "False matches"
            headers.append(title if front is first else f"{front.dataset} {title}")
            columns.append([_number(row, name) for _, row in values.iterrows()])
    rows = [
        ["*" if row["on_front"] else "", row["label"], _seeds(row), *numbers]
        for (_, row), *numbers in zip(shown.iterrows(), *columns, strict=True)
    ]
    rate = f" at FMR {format_rate(first.target_fmr)}" if first.target_fmr else ""
    if (points["role"] == "search").any():
        console.print(
            f"\nThe best search trials so far on {first.dataset}{rate}, not yet confirmed:"
        )
    else:
        others = "each cell's final runs" if (points["role"] != REFERENCE).any() else "the rest"
        console.print(f"\nPareto front (*) on {first.dataset}{rate}, and {others}:")
    print_table(headers, rows[:_MAX_ROWS], text_columns=2)
    if len(rows) > _MAX_ROWS:
        console.print(f"  and {len(rows) - _MAX_ROWS} more")
    if (shown["seeds"] > 1).any():
        console.print("± is the standard deviation over seeds. The report has the intervals.")
    for note in first.notes:
        console.print(note)


def _seeds(row: "pd.Series") -> str:
    return "-" if row["role"] == REFERENCE else str(row["seeds"])


def _number(row: "pd.Series", name: str) -> str:
    value, spread = row[name], row.get(name + SEED_STD, math.nan)
    if math.isnan(value):
        return "-"
    if name == "false_matches":
        return f"{value:.0f}"
    # Good models differ only in a further digit.
    decimals = 4 if 0.98 <= value < 1 else 3
    return f"{value:.{decimals}f}" + ("" if math.isnan(spread) else f" ±{spread:.{decimals}f}")
