"""Writes fronts to a file, in the format that its suffix names."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis.errors import InputError, suggest
from analysis.fronts.from_table import LISTED
from analysis.fronts.front import Front
from analysis.io.tables import write_csv

SUFFIXES = (".png", ".pdf", ".svg", ".html", ".csv")


def check_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot tell a format from the name '{path.name}'. {suggest(path.suffix, SUFFIXES)}"
        )


def save_fronts(fronts: Sequence[Front], path: Path, *, keep_axes: bool = False) -> None:
    """A figure or a page with a panel for each front, or a CSV table of their members.

    Each pair of objectives is x and y, but TMR or accuracy goes on y unless `keep_axes` is set.
    """
    check_suffix(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower() == ".csv":
            write_csv(pd.concat([member_table(front) for front in fronts]), path)
        else:
            _draw(fronts, path, keep_axes)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error


def _draw(fronts: Sequence[Front], path: Path, keep_axes: bool) -> None:
    # Matplotlib takes a second to import, which a table should not cost.
    from analysis.report.canvas import save
    from analysis.report.page import save_page
    from analysis.report.pareto.panel import cell_styles, footer_notes, lay_out
    from analysis.report.pareto.with_matplotlib import draw_figure
    from analysis.report.pareto.with_plotly import front_chart

    styles = cell_styles(fronts)
    panels = [panel for front in fronts for panel in lay_out(front, styles, keep_axes=keep_axes)]
    if path.suffix.lower() == ".html":
        charts = [front_chart(panel, styles) for panel in panels]
        save_page("front.html", path, charts=charts, notes=footer_notes(panels))
    else:
        save(draw_figure(panels, styles), [path])


def member_table(front: Front) -> pd.DataFrame:
    members = front.members.drop(columns=["on_front", "below_floor"])
    if front.dataset:
        members = members.assign(dataset=front.dataset, chosen_on=front.chosen_on)
    if front.target_fmr is not None:
        members["target_fmr"] = front.target_fmr
    if (front.points["role"] == LISTED).any():
        # What a plain table never had would only be noise in its front.
        unused = ["cell", "config", "postprocess", "role"]
        unused += [] if members["synthetic"].any() else ["synthetic"]
        unused += list(front.points.columns[front.points.isna().all()])
        members = members.drop(columns=unused)
    return members
