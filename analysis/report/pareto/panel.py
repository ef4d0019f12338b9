"""What one panel of a front's figure shows, and where, whichever library draws it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from analysis.fronts.from_table import LISTED
from analysis.fronts.front import Front
from analysis.measures.fairness import Array
from analysis.measures.metrics import WITHOUT_FMR, format_rate
from analysis.report.pareto.label_choice import AREA, Label, label_marks
from analysis.report.pareto.lines import Line, floor_lines, noise_lines, staircase, tie_lines
from analysis.report.pareto.marks import BAR_ENDS, LARGE, error_bars, make_marks
from analysis.report.style import Styles, metric_name, series_styles, wrapped

_OFF_SCALE = "triangle-down"
_MARGIN = 0.12
_EXTRA_WIDTHS = (0, 0.15, 0.3)
# How far the noise curve may stretch an axis, as a share of what the points need.
_NOISE_ROOM = 0.3
_BAR_ROOM = 4


@dataclass(frozen=True)
class Panel:
    """One plot of a front, fully laid out, so that Matplotlib and Plotly draw the same thing."""

    front: Front
    title: str
    x_title: str | None  # None with one objective, where the cells stand side by side
    y_title: str
    rows: pd.DataFrame  # the front's rows that can be drawn
    marks: pd.DataFrame
    limits: Array  # the lower left and the upper right corner
    lines: list[Line]
    labels: list[Label]
    notes: list[str]


def cell_styles(fronts: Sequence[Front], first: Sequence[str] = ()) -> Styles:
    """The colour and shape of each of a study's cells, the same in every panel."""
    cells = [c for front in fronts for c in front.points["cell"][front.points["role"] != LISTED]]
    return series_styles(list(dict.fromkeys([*first, *cells])))


def footer_notes(panels: Sequence[Panel]) -> list[str]:
    """Each note once. One that holds for some data sets only names them, unless it does already."""
    notes = {}
    datasets = {panel.front.dataset for panel in panels}
    for panel in panels:
        for note in panel.notes:
            names = dict.fromkeys(other.front.dataset for other in panels if note in other.notes)
            is_clear = len(names) == len(datasets) or all(name in note for name in names)
            notes[note] = note if is_clear else f"{', '.join(names)}: {note}"
    return list(notes.values())


def lay_out(front: Front, styles: Styles, *, keep_axes: bool = False) -> list[Panel]:
    """A panel for each pair of objectives. TMR or accuracy goes on y unless `keep_axes` is set."""
    pairs = [list(pair) for pair in combinations(front.objectives, min(2, len(front.objectives)))]
    if not keep_axes:
        for pair in pairs:
            pair.sort(key=lambda name: (name == "tmr", name.startswith(("tmr@", "accuracy"))))
    rows = front.distinct
    return [_panel(front, rows.dropna(subset=p).reset_index(drop=True), p, styles) for p in pairs]


def _panel(front: Front, rows: pd.DataFrame, names: list[str], styles: Styles) -> Panel:
    marks = make_marks(rows, names, styles)
    notes = list(front.notes)
    if len(front.objectives) > 2:
        notes.append(
            f"The front weighs all {len(front.objectives)} objectives, so a member may lie behind "
            "the line in a panel that shows two."
        )

    has_floor = front.dataset == front.chosen_on and "tmr" in names
    levels = rows["min_tmr"].dropna().unique().astype(float) if has_floor else np.empty(0)
    floor_axis = int(names[-1] == "tmr")
    far = _collapsed(marks, rows, levels) & (names[-1] == "tmr")
    noise = noise_lines(front, names, styles)
    tight = _limits(marks[~far], levels, floor_axis, noise)
    positions = marks[["x", "y"]].to_numpy(float)
    far &= ((positions < tight[0]) | (positions > tight[1])).any(axis=1)
    if far.any():
        lowest = marks["y"].min()
        notes.append(f"Downward triangles are off the scale, with a TMR as low as {lowest:.2g}.")
        _pin_to_edge(marks, far, tight)
    for axis, (low, high) in zip("xy", tight.T, strict=True):
        ends = [f"{axis}_low", f"{axis}_high"]
        marks[ends] = marks[ends].replace([-np.inf, np.inf], [low, high])
    fixed = [*noise, *tie_lines(marks, rows), *staircase(front, marks[rows["on_front"]], names)]

    # The empty space beyond the front is where labels fit, so a crowded panel gets more of it.
    layouts: list[tuple[float, Array, list[Line], list[Label]]] = []
    for extra in _EXTRA_WIDTHS:
        if any(layout[0] <= extra * AREA[0] for layout in layouts):
            break
        limits = tight.copy()
        better_side = int(len(names) == 2 and front.objectives[names[0]])
        limits[better_side, 0] += extra * (tight[better_side, 0] - tight[1 - better_side, 0])
        lines = [*floor_lines(levels, floor_axis, limits), *fixed]
        labels, clutter = label_marks(marks, rows, lines, limits)
        layouts.append((clutter + extra * AREA[0], limits, lines, labels))
    _, limits, lines, labels = min(layouts, key=lambda layout: layout[0])
    if unlabelled := int((marks["text"] != "").sum()) - len(labels):
        notes.append(f"Labels left out for lack of room: {unlabelled}.")
    title = wrapped(front.dataset, 40, 1)
    if front.points["synthetic"].any():
        title = f"{title} (synthetic)".strip()
    x_title = _axis_title(front, names[0]) if len(names) == 2 else None
    y_title = _axis_title(front, names[-1])
    return Panel(front, title, x_title, y_title, rows, marks, limits, lines, labels, notes)


def _axis_title(front: Front, name: str) -> str:
    title, measure = metric_name(name), name.partition("/")[0]
    at_target = title != name and "@" not in measure and measure not in WITHOUT_FMR
    if at_target and front.target_fmr is not None:
        title += f" at FMR {format_rate(front.target_fmr)}"
    return f"{title} ({'higher' if front.objectives[name] else 'lower'} is better)"


def _collapsed(marks: pd.DataFrame, rows: pd.DataFrame, floors: Array) -> pd.Series:
    """Models so far below the floor that a scale which held them would flatten all the others."""
    sound = pd.concat([marks.loc[~rows["below_floor"], "y"], pd.Series(floors)])
    return marks["y"] < sound.min() - 1.5 * max(sound.max() - sound.min(), 0.05 * sound.max())


def _pin_to_edge(marks: pd.DataFrame, far: pd.Series, limits: Array) -> None:
    for index in marks.index[far & (marks["text"] != "")]:
        marks.at[index, "text"] += f"\n(TMR {marks.at[index, 'y']:.2g})"
    inset = LARGE * (limits[1] - limits[0]) / AREA
    positions = marks.loc[far, ["x", "y"]].to_numpy(float)
    marks.loc[far, ["x", "y"]] = positions = positions.clip(limits[0] + inset, limits[1] - inset)
    marks.loc[far, BAR_ENDS] = positions.repeat(2, axis=1)
    marks.loc[far, ["shape", "size"]] = [_OFF_SCALE, LARGE]


def _limits(marks: pd.DataFrame, floors: Array, floor_axis: int, noise: list[Line]) -> Array:
    if marks.empty:
        return np.array([[0.0, 0.0], [1.0, 1.0]])
    extent = np.concatenate([marks[["x", "y"]].to_numpy(float), *error_bars(marks)])
    ends = []
    for axis in (0, 1):
        values = extent[np.isfinite(extent[:, axis]), axis]
        # The interval of a ratio can end a hundred times above its value.
        values = values.clip(max=max(1, _BAR_ROOM * marks["xy"[axis]].max()))
        values = np.concatenate([values, floors if axis == floor_axis else []])
        span = np.ptp(values) or np.abs(values).max() or 1
        low, high = values.min() - _MARGIN * span, values.max() + _MARGIN * span
        room = values.min() - _NOISE_ROOM * span, values.max() + _NOISE_ROOM * span
        reach = np.concatenate([[low, high], *(line.points[:, axis] for line in noise)]).clip(*room)
        ends.append([reach.min(), reach.max()])
    return np.array(ends).T
