"""Fronts as a figure for print, drawn by Matplotlib without a display."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from analysis.report.canvas import add_footer, drawing, marker, panel_grid
from analysis.report.pareto.label_choice import AREA, LABEL_SIZE
from analysis.report.pareto.lines import FLOOR, NOISE, TIE, LineKind
from analysis.report.pareto.marks import (
    DOT,
    DOT_NAME,
    INTERVAL,
    LARGE,
    RING_WIDTH,
    SMALL,
    SPREAD,
    error_bars,
    tint,
)
from analysis.report.pareto.panel import Panel, footer_notes
from analysis.report.style import GREY, INK, Styles

_GUTTER = 62  # points between panels, for ticks and titles


def draw_figure(panels: Sequence[Panel], styles: Styles) -> Figure:
    """Panels have a fixed size, which labels rely on."""
    with drawing():
        columns = 2 if len(panels) == 4 else 3
        figure, grid = panel_grid(len(panels), columns, (AREA[0], AREA[1]), (_GUTTER, _GUTTER))
        for axes, panel in zip(grid, panels, strict=True):
            _draw_panel(axes, panel)
        add_footer(figure, _legend_entries(panels, styles), footer_notes(panels))
        return figure


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.set(xlim=panel.limits[:, 0], ylim=panel.limits[:, 1], ylabel=panel.y_title)
    axes.set_title(panel.title, size=10)
    if panel.front.hypervolume is not None:
        volume = f"hypervolume {panel.front.hypervolume:.3f}"
        axes.set_title(volume, loc="right", size=LABEL_SIZE, color="#555555")
    axes.grid()
    if panel.x_title is None:
        axes.set_xticks([])
    else:
        axes.set_xlabel(panel.x_title)
        # The room that labels need can reach below zero, where a rate has no values to mark.
        if not (panel.marks["x"] < 0).any():
            axes.set_xticks([x for x in axes.get_xticks() if -1e-9 < x <= panel.limits[1, 0]])
            axes.set_xlim(*panel.limits[:, 0])
    if panel.marks.empty:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "Nothing to draw", ha="center", color=GREY)
        return
    for line in panel.lines:
        axes.add_line(_line(line.kind, line.colour)).set_data(*line.points.T)

    marks = panel.marks.join(panel.rows["on_front"])
    for (size, colour, fill, shape, kind, on_front), group in marks.groupby(
        ["size", "colour", "fill", "shape", "bars", "on_front"]
    ):
        layer = 3 + 2 * (size == LARGE) + on_front
        bars = LineCollection(list(error_bars(group)), colors=colour, linewidths=0.8, zorder=layer)
        if kind == INTERVAL:
            bars.set(alpha=0.3, zorder=1.8)
        axes.add_collection(bars, autolim=False)
        points = marker(shape, size, colour, fill)
        # A collapsed model does not set the scale, so it can lie on the very edge.
        points.set(data=(group["x"], group["y"]), zorder=layer + 0.1, gid="points", clip_on=False)
        points.set_alpha(0.4 if size == SMALL and not on_front else 1)
        axes.add_line(points)
        if on_front:
            ring = marker("circle", size + 2 * RING_WIDTH - 0.6, INK, "white")
            ring.set(data=(group["x"], group["y"]), markeredgewidth=0.6, zorder=2.5)
            axes.add_line(ring)
    dots = axes.add_line(marker("circle", DOT, INK))
    dots.set(data=marks.loc[marks["dotted"], ["x", "y"]].to_numpy().T, zorder=7, gid="dots")
    backing = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.5}
    for label in panel.labels:
        x, y = label.centre
        text = axes.text(x, y, label.text, size=LABEL_SIZE, color=label.colour, bbox=backing)
        text.set(ha="center", va="center", zorder=9)
        if label.leader is not None:
            axes.plot(*label.leader.T, color=INK, linewidth=0.4, zorder=4.5)


def _line(kind: LineKind, colour: str) -> Line2D:
    return Line2D(
        [], [], color=colour, linewidth=kind.width, linestyle=(0, kind.dashes), gid=kind.key
    )


def _legend_entries(panels: Sequence[Panel], styles: Styles) -> list[tuple[str, Line2D]]:
    drawn = {cell for panel in panels for cell in panel.rows["cell"]}
    kinds = dict.fromkeys(line.kind for panel in panels for line in panel.lines)
    entries = [
        (cell, marker(shape, LARGE, colour))
        for cell, (colour, shape) in styles.items()
        if cell in drawn
    ]
    if any(panel.rows["on_front"].any() for panel in panels):
        ring = marker("circle", LARGE + 1, INK, "white")
        ring.set(linestyle="-", color=INK, linewidth=0.9, markeredgewidth=0.6)
        entries.append(("Pareto front", ring))
    if any((panel.rows["role"] == "search").any() for panel in panels):
        entries.append(("search trial", marker("circle", SMALL, GREY)))
    for tie in (kind for kind in kinds if kind.key == TIE.key):
        tied = _line(tie, GREY)
        tied.set(marker="o", markersize=6, markerfacecolor=tint(GREY), markeredgewidth=0.8)
        entries.append((tie.name, tied))
    if any(panel.marks["dotted"].any() for panel in panels):
        entries.append((DOT_NAME, marker("circle", DOT, INK)))
    for kind, colour in ((INTERVAL, tint(GREY)), (SPREAD, GREY)):
        if any(len(error_bars(panel.marks[panel.marks["bars"] == kind])) for panel in panels):
            bars = Line2D([], [], linestyle="none", marker="+", markersize=9, color=colour)
            entries.append((kind, bars))
    if any(panel.rows["below_floor"].any() for panel in panels):
        entries.append(("below the floor", marker("circle", 5, GREY, "white")))
    return entries + [(kind.name, _line(kind, GREY)) for kind in (FLOOR, NOISE) if kind in kinds]
