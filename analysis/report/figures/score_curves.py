"""DET curves that overlay the methods, and each method's score tails."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axis import Axis
from matplotlib.lines import Line2D
from matplotlib.typing import LineStyleType

from analysis.measures.fairness import Array
from analysis.measures.histograms import Histograms
from analysis.report.canvas import Picture, finish, marker, panel_grid
from analysis.report.style import COLOURS, INK, SERIES_COLOURS, WIDTHS, wrapped
from analysis.report.view import View

_DASHES: tuple[LineStyleType, ...] = ("-", "--", ":", "-.", (0, (6, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
# Score tails are drawn where a rate is below this. No system is run above the other FMR.
_TAIL, _MAX_FMR = 0.5, 0.1


@dataclass(frozen=True)
class _Model:
    """Rates are as [group, edge], and NaN where there are no errors."""

    groups: tuple[str, ...]
    edges: Array
    threshold: float
    fmr: Array
    fnmr: Array

    @classmethod
    def of(cls, histograms: Histograms, threshold: float) -> Self:
        fmr, fnmr = (
            np.where(errors > 0, errors, np.nan) / np.maximum(errors.max(axis=1, keepdims=True), 1)
            for errors in histograms.errors()
        )
        return cls(histograms.groups, histograms.edges, threshold, fmr, fnmr)


def _models(view: View) -> dict[str, _Model]:
    known = view.findings.histograms
    found = (label for label in view.leading if (view.name, label) in known)
    return {label: _Model.of(*known[view.name, label]) for label in found}


def _pooled(view: View) -> str:
    return ", pooled over seeds with their thresholds aligned" if view.findings.study.cells else ""


def det_figure(view: View) -> Picture | None:
    if not (models := _models(view)):
        return None
    groups, every = next(iter(models.values())).groups, models.values()
    width = WIDTHS["column" if len(groups) == 1 else "page"]
    figure, panels = panel_grid(len(groups), 3 if len(groups) in (5, 6) else 4, width, 2.1)
    highest = min(1, max(_MAX_FMR, 10 * (view.front.target_fmr or 0)))
    lowest = max(min(np.nanmin(m.fmr, initial=1) for m in every), (view.front.target_fmr or 0) / 30)
    lowest = min(lowest, highest / 10)
    misses = np.concatenate([m.fnmr[(m.fmr >= lowest) & (m.fmr <= highest)] for m in every])
    for index, (axes, group) in enumerate(zip(panels, groups, strict=True)):
        for number, model in enumerate(every):
            fmr, fnmr, line = 100 * model.fmr[index], 100 * model.fnmr[index], series_line(number)
            axes.add_line(line).set_data(fmr, fnmr)
            at = np.abs(model.edges - model.threshold).argmin()
            dot = axes.add_line(marker("o", 3.5, str(line.get_color())))
            dot.set(data=([fmr[at]], [fnmr[at]]), zorder=3)
        axes.set(title=wrapped(group, 28) if len(groups) > 1 else "", xscale="log", yscale="log")
        _percent(axes.xaxis, np.array([lowest, highest]), "FMR (%)")
        _percent(axes.yaxis, misses, "FNMR (%)")
        axes.grid()
    legend = [(view.model_name(name, short=True), series_line(n)) for n, name in enumerate(models)]
    note = (
        f"Each group's DET curves on {view.name}{_pooled(view)}. Lower is better. Dots mark "
        "each model's one threshold for all groups: a fair model's dots stand alike in all panels."
    )
    return finish(figure, legend, [note, *view.leading_notes, *view.notes(models)])


def tail_figure(view: View) -> Picture | None:
    if not (models := _models(view)):
        return None
    width = WIDTHS["column" if len(models) == 1 else "page"]
    figure, panels = panel_grid(len(models), 2 if len(models) == 4 else 3, width, 1.8)
    unit = "Score, with impostors scaled to N(0, 1)" if view.findings.study.is_audit else "Score"
    shares = np.concatenate([[model.fmr, model.fnmr] for model in models.values()], axis=None)
    for axes, (label, model) in zip(panels, models.items(), strict=True):
        scores = [model.threshold] if np.isfinite(model.threshold) else []
        for rates in (model.fmr, model.fnmr):
            for index, curve in enumerate(rates):
                axes.add_line(series_line(index)).set_data(model.edges, 100 * curve)
            scores += list(model.edges[(rates < _TAIL).any(axis=0)])
        if scores and np.ptp(scores):
            axes.set_xlim(min(scores), max(scores))
        axes.axvline(model.threshold, color=INK, linewidth=0.7, linestyle=(0, (4, 2)))
        axes.locator_params(axis="x", nbins=4)
        axes.set(title=wrapped(view.model_name(label, short=True), 34), xlabel=unit, yscale="log")
        _percent(axes.yaxis, shares, "Share of pairs (%)")
    groups = next(iter(models.values())).groups
    legend = [(name, series_line(index)) for index, name in enumerate(groups) if len(groups) > 1]
    note = (
        f"Score tails {view.where}{_pooled(view)}. Falling curves are the impostor pairs above "
        "a score, and rising ones the mated pairs below it. The vertical line is the threshold."
    )
    return finish(figure, legend, [note, *view.leading_notes, *view.notes(models)])


def series_line(number: int) -> Line2D:
    """Lines differ in their dashes too, for grey print."""
    colour, dashes = SERIES_COLOURS[number % len(COLOURS)], _DASHES[number % len(_DASHES)]
    return Line2D([], [], color=colour, linewidth=0.9, linestyle=dashes)


def _percent(axis: Axis, rates: Array, title: str) -> None:
    """A logarithmic axis that holds these rates, with a few round ticks."""
    low = 100 * float(np.nanmin(rates, initial=0.9))
    high = min(100, max(100 * float(np.nanmax(rates, initial=0)), 1.1 * low))
    decades = np.log10(high / low)
    steps = (
        range(1, 10)
        if decades < 0.6
        else (1, 2, 5)
        if decades < 1.7
        else (1, 3)[: 1 + (decades < 2.4)]
    )
    ticks = np.outer(10.0 ** np.arange(2, -12, -2 if decades > 5 else -1), steps).ravel()
    ticks = ticks[(ticks >= 0.999 * low) & (ticks <= 1.001 * high)]
    ticks = ticks if len(ticks) > 1 else np.array([low, high])
    axis.set_ticks(ticks, [f"{tick:.3g}" for tick in ticks])
    axis.set_ticks([], minor=True)
    axis.set_view_interval(low, high, ignore=True)
    axis.set_label_text(title)
