"""What one panel of a front's figure shows, and where, whichever library draws it."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from analysis.fronts import Front, non_dominated
from analysis.metrics import METRICS, format_rate
from analysis.report.labels import WORST_COST, Array, place_labels
from analysis.report.plain_table import LISTED

# Lengths are typographic points.
AREA = np.array([330.0, 250.0])
LABEL_SIZE = 7.0
LINE_SPACING = 1.2
RING_WIDTH = 2.2  # the ring around a member of the front
LARGE, SMALL = 7.0, 3.6
INK, GREY = "#222222", "#777777"
OFF_SCALE = "triangle-down"

# Okabe and Ito's colours without the yellow. Seven by six, so 42 cells go by before a pair recurs.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "x")
_MOST_LABELS, _MOST_TRIAL_LABELS = 40, 8
_MARGIN = 0.12
_EXTRA_WIDTHS = (0, 0.15, 0.3)


@dataclass(frozen=True)
class Label:
    text: str
    centre: Array
    leader: Array | None
    colour: str


@dataclass(frozen=True)
class Panel:
    front: Front
    title: str
    x_title: str | None  # None with one objective, where the cells stand side by side
    y_title: str
    rows: pd.DataFrame  # the front's rows that can be drawn
    marks: pd.DataFrame  # for each: x, y, x_std, y_std, size, colour, shape, text
    limits: Array  # the lower left and the upper right corner
    staircase: Array
    floors: Array  # segments
    labels: list[Label]
    notes: list[str]


def cell_styles(fronts: Sequence[Front]) -> dict[str, tuple[str, str]]:
    """The colour and shape of each of a study's cells, the same in every panel."""
    cells = dict.fromkeys(
        cell for front in fronts for cell in front.points["cell"][front.points["role"] != LISTED]
    )
    return series_styles(list(cells))


def series_styles(cells: Sequence[str]) -> dict[str, tuple[str, str]]:
    return {
        cell: (_COLOURS[index % len(_COLOURS)], _SHAPES[index % len(_SHAPES)])
        for index, cell in enumerate(cells)
    }


def footer_notes(panels: Sequence[Panel]) -> list[str]:
    """Each note once. One that holds for some panels only names them, unless it does already."""
    notes = {}
    for panel in panels:
        for note in panel.notes:
            names = [other.front.dataset for other in panels if note in other.notes]
            is_clear = len(names) == len(panels) or all(name in note for name in names)
            notes[note] = note if is_clear else f"{', '.join(names)}: {note}"
    return list(notes.values())


def lay_out(front: Front, styles: dict[str, tuple[str, str]]) -> Panel:
    names = list(front.objectives)[:2]
    rows = front.distinct
    rows = rows.dropna(subset=names).reset_index(drop=True)
    marks = _marks(rows, names, styles)
    notes = list(front.notes)
    if len(front.objectives) > 2:
        unseen = ", ".join(list(front.objectives)[2:])
        notes.append(f"The front also weighs {unseen}, so some members may lie behind the line.")

    has_floor = front.dataset == front.chosen_on and "tmr" in names
    levels = rows["min_tmr"].dropna().unique().astype(float) if has_floor else np.empty(0)
    floor_axis = int(names[-1] == "tmr")
    far = _collapsed(marks, rows, levels) & (names[-1] == "tmr")
    tight = _limits(marks[~far], levels, floor_axis)
    if far.any():
        lowest = marks["y"].min()
        notes.append(f"Downward triangles are off the scale, with a TMR as low as {lowest:.2g}.")
        _pin_to_edge(marks, far, tight)
    staircase = np.empty((0, 2))
    if len(names) == 2:
        members = marks.loc[rows["on_front"], ["x", "y"]].to_numpy(float)
        staircase = _staircase(members, [front.objectives[name] for name in names])

    # The empty space beyond the front is where labels fit, so a crowded panel gets more of it.
    layouts = []
    for extra in _EXTRA_WIDTHS:
        limits = tight.copy()
        better_side = int(len(names) == 2 and front.objectives[names[0]])
        limits[better_side, 0] += extra * (tight[better_side, 0] - tight[1 - better_side, 0])
        floors = np.repeat(limits[None], len(levels), axis=0)
        floors[:, :, floor_axis] = levels[:, None]
        lines = np.concatenate([floors, np.stack([staircase[:-1], staircase[1:]], axis=1)])
        labels, clutter = _labels(marks, rows, lines, limits)
        layouts.append((clutter + extra * AREA[0], limits, floors, labels))
    _, limits, floors, labels = min(layouts, key=lambda layout: layout[0])
    if unlabelled := int((marks["text"] != "").sum()) - len(labels):
        notes.append(f"Labels left out for lack of room: {unlabelled}.")
    title = front.dataset
    if front.points["synthetic"].any():
        title = f"{title} (synthetic)".strip()
    x_title = _axis_title(front, names[0]) if len(names) == 2 else None
    y_title = _axis_title(front, names[-1])
    return Panel(
        front, title, x_title, y_title, rows, marks, limits, staircase, floors, labels, notes
    )


def error_bars(marks: pd.DataFrame) -> Array:
    """Segments that reach one standard deviation either way."""
    centres = marks[["x", "y"]].to_numpy(float)
    reaches = [marks[["x_std", "y_std"]].to_numpy(float) * axis for axis in np.eye(2)]
    bars = np.concatenate([np.stack([centres - r, centres + r], axis=1) for r in reaches])
    return bars[(bars[:, 0] != bars[:, 1]).any(axis=1)]


def _axis_title(front: Front, name: str) -> str:
    measure, _, group = name.partition("/")
    title = name
    if measure in METRICS or measure in ("fmr", "fnmr"):
        title = METRICS[measure].short if measure in METRICS else measure.upper()
        title += f" of {group}" if group else ""
        if front.target_fmr is not None and measure not in ("eer", "accuracy"):
            title += f" at FMR {format_rate(front.target_fmr)}"
    return f"{title} ({'higher' if front.objectives[name] else 'lower'} is better)"


def _marks(
    rows: pd.DataFrame, names: list[str], styles: dict[str, tuple[str, str]]
) -> pd.DataFrame:
    marks = pd.DataFrame({"y": rows[names[-1]], "y_std": rows[f"{names[-1]}_std"]})
    if len(names) == 2:
        marks["x"], marks["x_std"] = rows[names[0]], rows[f"{names[0]}_std"]
    else:
        marks["x"], marks["x_std"] = pd.factorize(rows["cell"])[0], 0
    marks = marks.astype(float).fillna(0)
    is_trial = rows["role"] == "search"
    marks["size"] = np.where(is_trial, SMALL, LARGE)
    looks = [
        styles.get(cell, (_COLOURS[0] if on_front else GREY, "circle"))
        for cell, on_front in zip(rows["cell"], rows["on_front"], strict=True)
    ]
    marks["colour"], marks["shape"] = [look[0] for look in looks], [look[1] for look in looks]
    marks["text"] = [_text(row) for row in rows.to_dict("records")]
    return marks


def _text(row: dict[str, object]) -> str:
    if row["role"] != "search":
        return textwrap.fill(str(row["label"]), 32, max_lines=4, placeholder=" …")
    if not row["on_front"]:
        return ""
    # Colour and shape already say which cell a trial belongs to.
    settings = str(row["label"]).removeprefix(f"{row['cell']}: ")
    return textwrap.fill(settings, 26, max_lines=2, placeholder=" …")


def _collapsed(marks: pd.DataFrame, rows: pd.DataFrame, floors: Array) -> pd.Series:
    """Models so far below the floor that a scale which held them would flatten all the others."""
    sound = pd.concat([marks.loc[~rows["below_floor"], "y"], pd.Series(floors)])
    return marks["y"] < sound.min() - 1.5 * max(sound.max() - sound.min(), 0.05 * sound.max())


def _pin_to_edge(marks: pd.DataFrame, far: pd.Series, limits: Array) -> None:
    for index in marks.index[far & (marks["text"] != "")]:
        marks.at[index, "text"] += f"\n(TMR {marks.at[index, 'y']:.2g})"
    inset = LARGE * (limits[1] - limits[0]) / AREA
    positions = marks.loc[far, ["x", "y"]].to_numpy(float)
    marks.loc[far, ["x", "y"]] = np.clip(positions, limits[0] + inset, limits[1] - inset)
    marks.loc[far, ["x_std", "y_std", "shape", "size"]] = [0.0, 0.0, OFF_SCALE, LARGE]


def _limits(marks: pd.DataFrame, floors: Array, floor_axis: int) -> Array:
    if marks.empty:
        return np.array([[0.0, 0.0], [1.0, 1.0]])
    extent = np.concatenate([marks[["x", "y"]].to_numpy(float), *error_bars(marks)])
    ends = []
    for axis in (0, 1):
        values = np.concatenate([extent[:, axis], floors if axis == floor_axis else []])
        margin = _MARGIN * (np.ptp(values) or np.abs(values).max() or 1)
        ends.append([values.min() - margin, values.max() + margin])
    return np.array(ends).T


def _staircase(members: Array, higher_is_better: list[bool]) -> Array:
    """The edge of what the members attain. It turns at the corners that none of them reaches."""
    best = members[non_dominated(members, higher_is_better)]
    best = best[np.argsort(-best[:, 0] if higher_is_better[0] else best[:, 0])]
    return np.column_stack([np.repeat(best[:, 0], 2)[1:], np.repeat(best[:, 1], 2)[:-1]])


def _text_size(text: str) -> Array:
    font = FontProperties(family="DejaVu Sans", size=LABEL_SIZE)
    lines = text.split("\n")
    widths = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines]
    # Renderers hint their glyphs differently, by a few percent.
    return np.array([1.03 * max(widths), len(lines) * LABEL_SIZE * LINE_SPACING])


def _labels(
    marks: pd.DataFrame, rows: pd.DataFrame, lines: Array, limits: Array
) -> tuple[list[Label], float]:
    """The labels that fit, and how cluttered the result is."""
    scale = AREA / (limits[1] - limits[0])
    wanted = rows[marks["text"] != ""].sort_values("on_front", ascending=False, kind="stable")
    picks = wanted.index[wanted["role"] != "search"][:_MOST_LABELS]
    trials = marks.loc[wanted.index[wanted["role"] == "search"]].sort_values("x").index
    if len(trials) > _MOST_TRIAL_LABELS:
        trials = trials[np.linspace(0, len(trials) - 1, _MOST_TRIAL_LABELS).round().astype(int)]
    placed = place_labels(
        {index: _text_size(marks.at[index, "text"]) for index in [*picks, *trials]},
        optional=set(trials),
        centres=(marks[["x", "y"]].to_numpy(float) - limits[0]) * scale,
        radii=(marks["size"] / 2 + np.where(rows["on_front"], RING_WIDTH, 0.5)).to_numpy(float),
        lines=(np.concatenate([lines, error_bars(marks)]) - limits[0]) * scale,
        area=AREA,
    )
    labels = [
        Label(
            marks.at[index, "text"],
            spot.centre / scale + limits[0],
            None if spot.leader is None else spot.leader / scale + limits[0],
            INK if index in picks else "#555555",
        )
        for index, spot in placed.items()
    ]
    left_out = sum(2 if index in picks else 1 for index in [*picks, *trials] if index not in placed)
    return labels, sum(spot.cost for spot in placed.values()) + WORST_COST * left_out
