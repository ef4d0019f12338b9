"""The figure of MvCoM's residual margins: do rare classes get larger ones than common classes?"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from analysis.fronts.front import SYNTHETIC_NOTE
from analysis.report.canvas import Picture, drawing, finish, marker, panel_grid
from analysis.report.style import WIDTHS, Styles, series_styles, wrapped

_NOTES = [
    "MvCoM's residual margin for each class of each variation.",
    "Classes run from common to rare, or by size, each with its share of the samples.",
    "Samples that the head gets surely right or surely wrong have almost no residual.",
    "Means over the meta steps of each cell's final runs, ±1 std over seeds.",
]


def residual_figure(table: pd.DataFrame, cells: Sequence[str], synthetic: bool) -> Picture:
    """A row per `cell`, `seed`, `variation` and `class` gives its `share` and `residual`."""
    # By their place among all `cells`, so that each has the colour that it has on the fronts.
    styles = {
        cell: style for cell, style in series_styles(cells).items() if cell in set(table["cell"])
    }
    variations = table.groupby("variation", sort=False)
    height = 0.6 + max(80, variations["class"].nunique().max() * (18 + 6 * len(styles))) / 72
    with drawing():
        figure, grid = panel_grid(len(variations), 2, WIDTHS["page"], height)
        for axes, (name, part) in zip(grid, variations, strict=True):
            axes.set(title=wrapped(name, 36, 1), xlabel="Mean residual margin")
            _draw_variation(axes, part, styles)
        legend = [(cell, marker(shape, 6, colour)) for cell, (colour, shape) in styles.items()]
        return finish(figure, legend, [*_NOTES, SYNTHETIC_NOTE] if synthetic else _NOTES)


def _ordered_shares(table: pd.DataFrame) -> pd.Series:
    """Named classes from common to rare, and then those that are numbers, such as angles."""
    shares = table.groupby("class")["share"].mean().sort_values(ascending=False, kind="stable")
    return shares.sort_index(
        key=lambda names: pd.to_numeric(names, errors="coerce"), na_position="first", kind="stable"
    )


def _draw_variation(axes: Axes, table: pd.DataFrame, styles: Styles) -> None:
    shares = _ordered_shares(table)
    cells = table.groupby("cell", sort=False)
    for offset, (cell, runs) in zip(
        np.linspace(-0.5, 0.5, len(cells) + 2)[1:-1], cells, strict=True
    ):
        residuals = runs.groupby("class")["residual"].agg(["mean", "std"]).reindex(shares.index)
        colour, shape = styles[str(cell)]
        axes.errorbar(
            residuals["mean"],
            np.arange(len(shares)) + offset,
            xerr=residuals["std"].fillna(0),
            fmt=shape,
            color=colour,
            markersize=4.5,
            linewidth=1,
        )
    labels = [f"{wrapped(name, 14, 1)}\n{share:.1%}" for name, share in shares.items()]
    axes.set_yticks(range(len(shares)), labels)
    axes.set_ylim(len(shares) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=5)
    axes.axvline(0, color="0.6", linewidth=0.6)
    axes.grid(axis="x")
