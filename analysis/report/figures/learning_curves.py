"""The loss and the objectives of the final runs, epoch by epoch."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.fronts.front import SYNTHETIC_NOTE
from analysis.report.canvas import add_footer, marker, panel_grid
from analysis.report.style import Styles, metric_name
from analysis.results.study_summary import StudySummary


def learning_figure(study: StudySummary, styles: Styles) -> Figure | None:
    curves = [
        (key, run.cell, np.array(values, float))
        for run in study.runs
        if run.error is None
        for key, values in run.curves.items()
        if np.isfinite(np.array(values, float)).any()
    ]
    keys = list(dict.fromkeys(key for key, _, _ in curves))
    if not keys:
        return None
    figure, grid = panel_grid(len(keys), 2 if len(keys) == 4 else 3, (150, 120), (40, 50))
    panels = dict(zip(keys, grid, strict=True))
    for key, cell, values in curves:
        colour, shape = styles[cell]
        epochs = np.flatnonzero(np.isfinite(values))
        line = marker(shape, 4.5, colour)
        line.set(data=(epochs + 1, values[epochs]), linestyle="-", linewidth=0.8, alpha=0.8)
        panels[key].add_line(line).set_markevery([-1])
    for key, axes in panels.items():
        title = "Training loss" if key == "loss" else f"{metric_name(key)} on validation"
        axes.set(title=title, xlabel="Epoch")
        axes.autoscale()
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.locator_params(axis="y", nbins=5)
        axes.tick_params(labelsize=7)
        axes.grid(axis="y")
    drawn = {cell for _, cell, _ in curves}
    legend = [(cell, marker(s, 6, colour)) for cell, (colour, s) in styles.items() if cell in drawn]
    notes = ["A line for each final run. Losses of different methods are not comparable."]
    add_footer(figure, legend, [*notes, SYNTHETIC_NOTE] if study.synthetic else notes)
    return figure
