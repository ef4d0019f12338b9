"""Each group's DET curve and score tails, with a panel for each model."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from analysis.measures.fairness import Array
from analysis.measures.histograms import Histograms
from analysis.report.canvas import add_footer, marker, panel_grid
from analysis.report.style import COLOURS, INK, wrapped
from analysis.report.view import View

_DASHES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.")
_SIZE, _GAPS = (125, 105), (20, 42)
# Score tails are drawn where a rate is below this.
_TAIL = 0.5


class _Model:
    """Rates are base-10 logarithms as [group, edge], and NaN where there are no errors."""

    def __init__(self, histograms: Histograms, threshold: float) -> None:
        self.groups, self.edges, self.threshold = histograms.groups, histograms.edges, threshold
        false_matches, misses = histograms.errors()
        self.fmr = _log_share(false_matches, false_matches[:, :1])
        self.fnmr = _log_share(misses, misses[:, -1:])


def _log_share(errors: np.ndarray, totals: np.ndarray) -> Array:
    return np.log10(np.where(errors > 0, errors, np.nan) / np.maximum(totals, 1))


def _lowest(*rates: Array) -> float:
    return float(min(np.nanmin(part, initial=-1) for part in rates)) - 0.15


def det_figure(view: View) -> Figure | None:
    def draw(axes: Axes, model: _Model, models: list[_Model]) -> None:
        at = np.abs(model.edges - model.threshold).argmin()
        for index, (fmr, fnmr) in enumerate(zip(model.fmr, model.fnmr, strict=True)):
            axes.add_line(_line(index)).set_data(fmr, fnmr)
            dot = marker("circle", 4, COLOURS[index % len(COLOURS)])
            axes.add_line(dot).set(data=([fmr[at]], [fnmr[at]]), zorder=3)
        _decades(axes, axes.xaxis, _lowest(*(other.fmr for other in models)), "FMR")
        # Beyond an FMR of a tenth, no system is run, and the FNMR there would set the scale.
        lowest = _lowest(*(other.fnmr[other.fmr < -1] for other in models))
        _decades(axes, axes.yaxis, lowest, "FNMR")

    note = "Dots mark the threshold, for each group that makes both kinds of error there."
    return _figure(view, draw, "DET curves", note, shares_x=True)


def tail_figure(view: View) -> Figure | None:
    def draw(axes: Axes, model: _Model, models: list[_Model]) -> None:
        scores = [model.threshold] if np.isfinite(model.threshold) else []
        for rates in (model.fmr, model.fnmr):
            for index, curve in enumerate(rates):
                axes.add_line(_line(index)).set_data(model.edges, curve)
            scores += list(model.edges[(rates < np.log10(_TAIL)).any(axis=0)])
        if scores and np.ptp(scores):
            margin = 0.05 * np.ptp(scores)
            axes.set_xlim(min(scores) - margin, max(scores) + margin)
        axes.axvline(model.threshold, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
        axes.locator_params(axis="x", nbins=4)
        axes.set_xlabel("Score")
        lowest = _lowest(*(rates for other in models for rates in (other.fmr, other.fnmr)))
        _decades(axes, axes.yaxis, lowest, "Share of pairs")

    note = (
        "Falling curves are the impostor pairs above a score, and rising ones the mated pairs "
        "below it. The vertical line is the threshold."
    )
    return _figure(view, draw, "Score tails", note, shares_x=False)


def _figure(
    view: View,
    draw: Callable[[Axes, _Model, list[_Model]], None],
    title: str,
    note: str,
    shares_x: bool,
) -> Figure | None:
    models = {
        label: _Model(*scores)
        for (dataset, label), scores in view.findings.histograms.items()
        if dataset == view.name
    }
    if not models:
        return None
    columns = 3 if len(models) in (5, 6, 9) else 4
    figure, panels = panel_grid(len(models), columns, _SIZE, _GAPS)
    for index, (axes, (label, model)) in enumerate(zip(panels, models.items(), strict=True)):
        axes.tick_params(labelsize=7)
        draw(axes, model, list(models.values()))
        axes.set_title(wrapped(view.model_name(label), 29, 2), size=7.5, pad=4)
        # Ticks are most of the time that a figure takes, so inner panels go without.
        if index % columns:
            axes.yaxis.set_visible(False)
        if index + columns < len(models):
            axes.set_xlabel("")
            axes.xaxis.set_visible(not shares_x)
    groups = next(iter(models.values())).groups
    legend = [(name, _line(index)) for index, name in enumerate(groups) if len(groups) > 1]
    notes = [f"{title} {view.where}, pooled over seeds. {note}", *view.notes(models)]
    add_footer(figure, legend, notes)
    return figure


def _line(group: int) -> Line2D:
    cycle, colour = divmod(group, len(COLOURS))
    return Line2D([], [], color=COLOURS[colour], linewidth=0.9, linestyle=_DASHES[cycle % 4])


def _decades(axes: Axes, axis: Axis, lowest: float, title: str) -> None:
    """A logarithmic axis from 1 down, over values that are logarithms already."""
    powers = range(0, int(lowest) - 1, -1 if lowest > -5.5 else -2)
    axis.set_ticks(powers, [f"1e{power}" if power else "1" for power in powers])
    axis.set_label_text(title)
    grid: dict[str, Any] = {"color": "#eeeeee", "linewidth": 0.5, "zorder": 0}
    if axis is axes.xaxis:
        axes.set_xlim(lowest, 0)
        axes.vlines(powers, 0, 1, transform=axes.get_xaxis_transform(), **grid)
    else:
        axes.set_ylim(lowest, 0.03)
        axes.hlines(powers, 0, 1, transform=axes.get_yaxis_transform(), **grid)
