"""The figure of MvCoM's residual margins: do rare classes get larger ones than common classes?"""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.fronts import SYNTHETIC_NOTE
from analysis.report.canvas import MARKERS, drawing, save
from analysis.report.style import series_styles

_COLUMNS = 2


def save_residuals(
    table: pd.DataFrame, cells: Sequence[str], paths: Sequence[Path], synthetic: bool
) -> None:
    """A row per `cell`, `seed`, `variation` and `class` gives its `share` and `residual`."""
    # By their place among all `cells`, so that each has the colour that it has on the fronts.
    styles = {
        cell: style for cell, style in series_styles(cells).items() if cell in set(table["cell"])
    }
    variations = table.groupby("variation", sort=False)
    columns, rows = min(_COLUMNS, len(variations)), -(-len(variations) // _COLUMNS)
    with drawing():
        figure = Figure(
            figsize=(max(5, 4 * columns), 2.6 * rows + 0.9), dpi=200, layout="constrained"
        )
        for index, (name, part) in enumerate(variations, 1):
            axes = figure.add_subplot(rows, columns, index)
            axes.set_title(str(name), loc="left", fontweight="bold")
            _draw_variation(axes, part, styles)
        handles = [
            Line2D([], [], color=colour, marker=MARKERS[shape], linestyle="")
            for colour, shape in styles.values()
        ]
        figure.legend(handles, list(styles), loc="outside upper center", ncols=3, frameon=False)
        note = "Means over the meta steps of each cell's final runs, ±1 std over seeds."
        note += f" {SYNTHETIC_NOTE}" if synthetic else ""
        figure.supxlabel(textwrap.fill(note, 75 * columns), fontsize=7, color="0.3")
    save(figure, paths)


def _draw_variation(axes: Axes, table: pd.DataFrame, styles: dict[str, tuple[str, str]]) -> None:
    shares = table.groupby("class")["share"].mean().sort_values(ascending=False, kind="stable")
    cells = table.groupby("cell", sort=False)
    for offset, (cell, runs) in zip(
        np.linspace(-0.3, 0.3, len(cells) + 2)[1:-1], cells, strict=True
    ):
        residuals = runs.groupby("class")["residual"].agg(["mean", "std"]).reindex(shares.index)
        colour, shape = styles[str(cell)]
        axes.errorbar(
            np.arange(len(shares)) + offset,
            residuals["mean"],
            residuals["std"].fillna(0),
            fmt=MARKERS[shape],
            color=colour,
            markersize=5,
            linewidth=1,
        )
    crowded = len(shares) > 8
    labels = [f"{name}{' ' if crowded else chr(10)}{share:.1%}" for name, share in shares.items()]
    axes.set_xticks(range(len(shares)), labels, rotation=90 * crowded)
    axes.set(xlabel="class and its share of samples, common to rare", ylabel="mean residual margin")
    axes.set_xlim(-0.5, len(shares) - 0.5)
    axes.axhline(0, color="0.6", linewidth=0.6)
    axes.grid(axis="y", color="0.93")
