"""The lines of a front's panel."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from analysis.fronts.front import Front, non_dominated
from analysis.measures.fairness import Array
from analysis.report.style import GREY, INK, Styles
from analysis.results.columns import RAW


@dataclass(frozen=True)
class LineKind:
    key: str
    name: str
    width: float
    # Lengths of dashes and gaps, in line widths.
    dashes: tuple[float, ...] = ()


FRONT = LineKind("front", "Pareto front", 0.9)
FLOOR = LineKind("floor", "TMR floor", 0.8, (4, 2))
NOISE = LineKind("noise", "baseline with noise added", 1.2, (5, 1.5, 1, 1.5))
TIE = LineKind("tie", "post-processed", 0.9, (1, 1.5))


@dataclass(frozen=True)
class Line:
    kind: LineKind
    points: Array
    colour: str


def staircase(front: Front, members: pd.DataFrame, names: list[str]) -> list[Line]:
    """The step line that bounds the region which the front's members dominate."""
    if len(names) < 2 or members.empty:
        return []
    higher_is_better = [front.objectives[name] for name in names]
    best = members[["x", "y"]].to_numpy(float)
    best = best[non_dominated(best, higher_is_better)]
    best = best[np.argsort(-best[:, 0] if higher_is_better[0] else best[:, 0])]
    corners = np.column_stack([np.repeat(best[:, 0], 2)[1:], np.repeat(best[:, 1], 2)[:-1]])
    return [Line(FRONT, corners, INK)]


def floor_lines(levels: Array, axis: int, limits: Array) -> list[Line]:
    segments = np.repeat(limits[None], len(levels), axis=0)
    segments[:, :, axis] = levels[:, None]
    return [Line(FLOOR, segment, GREY) for segment in segments]


def noise_lines(front: Front, names: list[str], styles: Styles) -> list[Line]:
    if len(names) < 2 or not set(names) <= set(front.noise):
        return []
    lines = []
    for baseline, steps in front.noise.sort_values("noise").groupby("baseline", sort=False):
        points = steps[names].to_numpy(float)
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) > 1:
            lines.append(Line(NOISE, points, styles.get(baseline, (GREY, ""))[0]))
    return lines


def tie_lines(marks: pd.DataFrame, rows: pd.DataFrame) -> list[Line]:
    """From each post-processed point to the same model's raw scores."""
    is_raw = rows["postprocess"] == RAW
    raw = dict(zip(rows.loc[is_raw, "config"], rows.index[is_raw], strict=True))
    positions = marks[["x", "y"]].to_numpy(float)
    methods = rows.loc[~is_raw, "postprocess"].unique()
    kind = replace(TIE, name=f"+ {methods[0]}") if len(methods) == 1 else TIE
    return [
        Line(kind, positions[[raw[config], index]], marks.at[index, "colour"])
        for index, config in rows.loc[~is_raw, "config"].items()
        if config in raw
    ]
