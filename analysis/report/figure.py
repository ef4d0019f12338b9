"""Fronts as a figure for print, drawn by Matplotlib without a display."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.fronts import Front
from analysis.report.panel import (
    AREA,
    GREY,
    INK,
    LABEL_SIZE,
    LARGE,
    RING_WIDTH,
    SMALL,
    Panel,
    cell_styles,
    error_bars,
    footer_notes,
    lay_out,
)

STYLE = {
    "font.size": 8.5,
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "pdf.fonttype": 42,  # TrueType, which publishers require
    "svg.hashsalt": "fairsweep",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
}
MARKERS = {
    "circle": "o",
    "square": "s",
    "triangle-up": "^",
    "triangle-down": "v",
    "diamond": "D",
    "cross": "P",
    "x": "X",
}
# Squares reach further from their centre than the other shapes of one nominal size.
_SHRINK = {"square": 0.85, "diamond": 0.75}
_GUTTER = 62  # points between panels, for ticks and titles
_DPI = 200


def save_figure(fronts: Sequence[Front], path: Path) -> None:
    with matplotlib.style.context(["default", STYLE]):
        draw_figure(fronts).savefig(path, bbox_inches="tight", pad_inches=0.08)


def draw_figure(fronts: Sequence[Front]) -> Figure:
    """Panels have a fixed size, which labels rely on. The legend and notes hang below them."""
    with matplotlib.style.context(["default", STYLE]):
        styles = cell_styles(fronts)
        panels = [lay_out(front, styles) for front in fronts]
        columns = 2 if len(panels) == 4 else min(len(panels), 3)
        rows = -(-len(panels) // columns)
        width, height = (AREA + _GUTTER) * [columns, rows] - _GUTTER
        figure = Figure(figsize=(width / 72, height / 72), dpi=_DPI)
        grid = figure.add_gridspec(
            rows, columns, left=0, right=1, bottom=0, top=1, wspace=_GUTTER / AREA[0],
            hspace=_GUTTER / AREA[1],
        )  # fmt: skip
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(grid[divmod(index, columns)]), panel)

        top = -38 / height
        if entries := _legend_entries(panels, styles):
            longest = max(len(name) for name, _ in entries)
            legend = figure.legend(
                [handle for _, handle in entries],
                [name for name, _ in entries],
                loc="upper left",
                bbox_to_anchor=(0, top),
                ncols=max(1, int(width / (30 + 3.8 * longest))),
                fontsize=LABEL_SIZE,
                frameon=False,
                borderaxespad=0,
                borderpad=0,
            )
            top = legend.get_window_extent().y0 / figure.bbox.height - 7 / height
        footer = [textwrap.fill(note, int(width / 3.5)) for note in footer_notes(panels)]
        figure.text(0, top, "\n".join(footer), va="top", size=6.5, color="#444444", linespacing=1.4)
        return figure


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.set(xlim=panel.limits[:, 0], ylim=panel.limits[:, 1], ylabel=panel.y_title)
    axes.set_title(panel.title, loc="left", size=9.5, weight="bold")
    axes.grid(color="#eeeeee", linewidth=0.5)
    if panel.x_title is None:
        axes.set_xticks([])
    else:
        axes.set_xlabel(panel.x_title)
    if panel.marks.empty:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "Nothing to draw", ha="center", color=GREY)
        return
    for floor in panel.floors:
        axes.plot(*floor.T, color=GREY, linewidth=0.8, linestyle="--", gid="floor")
    axes.plot(*panel.staircase.T, color=INK, linewidth=0.9, gid="front")

    marks = panel.marks.join(panel.rows[["on_front", "below_floor"]])
    for (size, colour, shape, hollow, on_front), group in marks.groupby(
        ["size", "colour", "shape", "below_floor", "on_front"]
    ):
        layer = 3 + 2 * (size == LARGE) + on_front
        ink = to_rgba(colour, 0.4 if size == SMALL and not on_front else 1)
        bars = LineCollection(list(error_bars(group)), colors=colour, linewidths=0.8, zorder=layer)
        axes.add_collection(bars, autolim=False)
        marker = _marker(shape, size, ink, hollow)
        marker.set(data=(group["x"], group["y"]), zorder=layer + 0.1, gid="points")
        axes.add_line(marker)
        if on_front:
            ring = _marker("circle", size + 2 * RING_WIDTH - 0.6, INK, hollow=True)
            ring.set(data=(group["x"], group["y"]), markeredgewidth=0.6, zorder=layer - 0.1)
            axes.add_line(ring)
    for label in panel.labels:
        x, y = label.centre
        axes.text(
            x,
            y,
            label.text,
            size=LABEL_SIZE,
            color=label.colour,
            ha="center",
            va="center",
            zorder=9,
        )
        if label.leader is not None:
            axes.plot(*label.leader.T, color=GREY, linewidth=0.5, zorder=4.5)


def _marker(
    shape: str, size: float, colour: str | tuple[float, float, float, float], hollow: bool = False
) -> Line2D:
    return Line2D(
        [],
        [],
        linestyle="none",
        marker=MARKERS[shape],
        markersize=size * _SHRINK.get(shape, 1),
        markerfacecolor="white" if hollow else colour,
        markeredgecolor=colour,
        markeredgewidth=0.8 if hollow else 0,
    )


def _legend_entries(
    panels: Sequence[Panel], styles: dict[str, tuple[str, str]]
) -> list[tuple[str, Line2D]]:
    drawn = {cell for panel in panels for cell in panel.rows["cell"]}
    entries = [
        (cell, _marker(shape, LARGE, colour))
        for cell, (colour, shape) in styles.items()
        if cell in drawn
    ]
    if any(panel.rows["on_front"].any() for panel in panels):
        ring = _marker("circle", LARGE + 1, INK, hollow=True)
        ring.set(linestyle="-", color=INK, linewidth=0.9, markeredgewidth=0.6)
        entries.append(("Pareto front", ring))
    if any((panel.rows["role"] == "search").any() for panel in panels):
        entries.append(("search trial", _marker("circle", SMALL, GREY)))
    if any(len(error_bars(panel.marks)) for panel in panels):
        bars = Line2D([], [], linestyle="none", marker="+", markersize=9, color=GREY)
        entries.append(("±1 std over seeds", bars))
    if any(panel.rows["below_floor"].any() for panel in panels):
        entries.append(("below the floor", _marker("circle", 5, GREY, hollow=True)))
    if any(len(panel.floors) for panel in panels):
        entries.append(("TMR floor", Line2D([], [], color=GREY, linewidth=0.8, linestyle="--")))
    return entries
