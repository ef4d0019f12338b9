"""Chooses which of a panel's points get a label, and finds each one room."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from analysis.measures.fairness import Array
from analysis.report.canvas import drawing
from analysis.report.pareto.label_placement import WORST_COST, place_labels
from analysis.report.pareto.lines import Line
from analysis.report.pareto.marks import INTERVAL, RING_WIDTH, error_bars
from analysis.report.style import INK
from analysis.results.columns import RAW

# Lengths are typographic points.
AREA = np.array([330.0, 250.0])
LABEL_SIZE = 7.0
_LINE_SPACING = 1.2
_MAX_LABELS, _MAX_TRIAL_LABELS = 40, 8


@dataclass(frozen=True)
class Label:
    text: str
    centre: Array
    leader: Array | None
    colour: str


def label_marks(
    marks: pd.DataFrame, rows: pd.DataFrame, lines: list[Line], limits: Array
) -> tuple[list[Label], float]:
    """The labels that fit, and how cluttered the result is."""
    scale = AREA / (limits[1] - limits[0])
    wanted = rows[marks["text"] != ""].copy()
    wanted["is_raw"] = wanted["postprocess"] == RAW
    wanted = wanted.sort_values(["is_raw", "on_front"], ascending=False, kind="stable")
    picks = wanted[wanted["role"] != "search"][:_MAX_LABELS]
    trials = marks.loc[wanted.index[wanted["role"] == "search"]].sort_values("x").index
    if len(trials) > _MAX_TRIAL_LABELS:
        trials = trials[np.linspace(0, len(trials) - 1, _MAX_TRIAL_LABELS).round().astype(int)]
    # Intervals are long enough to fence every point in, so they are drawn pale, behind the labels.
    segments = [error_bars(marks[marks["bars"] != INTERVAL])]
    segments += [np.stack([line.points[:-1], line.points[1:]], axis=1) for line in lines]
    with drawing():
        sizes = {index: _text_size(marks.at[index, "text"]) for index in [*picks.index, *trials]}
    placed = place_labels(
        sizes,
        optional={*trials, *picks.index[~picks["is_raw"] & ~picks["on_front"]]},
        centres=(marks[["x", "y"]].to_numpy(float) - limits[0]) * scale,
        radii=(marks["size"] / 2 + np.where(rows["on_front"], RING_WIDTH, 0.5)).to_numpy(float),
        lines=(np.concatenate(segments) - limits[0]) * scale,
        area=AREA,
    )
    labels = [
        Label(
            marks.at[index, "text"],
            spot.centre / scale + limits[0],
            None if spot.leader is None else spot.leader / scale + limits[0],
            INK if index in picks.index[picks["is_raw"]] else "#555555",
        )
        for index, spot in placed.items()
    ]
    left_out = sum(2 if index in picks.index else 1 for index in sizes if index not in placed)
    return labels, sum(spot.cost for spot in placed.values()) + WORST_COST * left_out


@lru_cache(maxsize=256)
def _text_size(text: str) -> Array:
    font = FontProperties(size=LABEL_SIZE)
    lines = text.split("\n")
    widths = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines]
    # Renderers hint their glyphs differently, by a few percent.
    return np.array([1.03 * max(widths), len(lines) * LABEL_SIZE * _LINE_SPACING])
