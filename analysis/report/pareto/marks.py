"""The points of a front's panel: where each lies, how it looks and what it is called."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import to_hex, to_rgb

from analysis.measures.fairness import Array
from analysis.report.style import COLOURS, DAGGER, GREY, Styles, with_dagger, wrapped
from analysis.results.columns import RAW, SEED_STD

# Lengths are typographic points.
LARGE, SMALL = 7.0, 3.6
RING_WIDTH = 2.2  # the ring around a member of the front
BAR_ENDS = ["x_low", "x_high", "y_low", "y_high"]
DOT = 2.2  # within a point that needs group labels
DOT_NAME = f"{DAGGER} needs group labels at test time"
_MAX_REPEATS = 4
INTERVAL, SPREAD = "95% interval", "±1 std over seeds"


def make_marks(rows: pd.DataFrame, names: list[str], styles: Styles) -> pd.DataFrame:
    """For each row: x, y, BAR_ENDS, what `bars` show, size, colour, fill, shape, dotted, text."""
    marks = pd.DataFrame({"x": pd.factorize(rows["cell"])[0].astype(float)}, rows.index)
    is_trial, processed = rows["role"] == "search", rows["postprocess"] != RAW
    if len(names) == 1:
        marks["x"] += 0.6 * pd.factorize(rows["postprocess"])[0] / rows["postprocess"].nunique()
    marks["x_low"] = marks["x_high"] = marks["x"]
    ends = [f"{name}_{end}" for name in names for end in ("low", "high")]
    intervals = rows.reindex(columns=ends).astype(float)
    intervals.loc[is_trial] = np.nan  # too many to draw
    # One point's two bars never mean different things.
    has_interval = intervals.notna().any(axis=1)
    for axis, name in zip("xy"[-len(names) :], names, strict=True):
        marks[axis] = value = rows[name].astype(float)
        spread = rows[name + SEED_STD].astype(float).where(~has_interval).fillna(0)
        marks[f"{axis}_low"] = intervals[f"{name}_low"].fillna(value - spread)
        marks[f"{axis}_high"] = intervals[f"{name}_high"].fillna(value + spread)
    marks["bars"] = np.where(has_interval, INTERVAL, SPREAD)
    marks["size"] = np.where(is_trial, SMALL, LARGE)
    looks = [
        styles.get(cell, (COLOURS[0] if on_front else GREY, "circle"))
        for cell, on_front in zip(rows["cell"], rows["on_front"], strict=True)
    ]
    marks["colour"], marks["shape"] = [look[0] for look in looks], [look[1] for look in looks]
    marks["fill"] = [
        "#ffffff" if below else tint(colour) if pale else colour
        for colour, pale, below in zip(marks["colour"], processed, rows["below_floor"], strict=True)
    ]
    records = rows.to_dict("records")
    marks["dotted"] = np.array([needs_group_labels(row) for row in records], bool)
    marks["text"] = [_text(row) for row in records]
    if rows.loc[processed, "postprocess"].nunique() == 1 and processed.sum() > _MAX_REPEATS:
        marks.loc[processed, "text"] = ""  # the legend names the method
    return marks


def tint(colour: str) -> str:
    red, green, blue = (0.65 + 0.35 * part for part in to_rgb(colour))
    return to_hex((red, green, blue))


def error_bars(marks: pd.DataFrame) -> Array:
    across = marks[["x_low", "y", "x_high", "y"]].to_numpy(float)
    upward = marks[["x", "y_low", "x", "y_high"]].to_numpy(float)
    bars = np.concatenate([across, upward]).reshape(-1, 2, 2)
    return bars[(bars[:, 0] != bars[:, 1]).any(axis=1)]


def needs_group_labels(row: dict[str, Any]) -> bool:
    flag = row.get("needs_group_labels")
    return bool(pd.notna(flag) and flag)


def _text(row: dict[str, Any]) -> str:
    if row["role"] == "search":
        # Colour and shape already say which cell a trial belongs to.
        settings = str(row["label"]).removeprefix(row["cell"]).lstrip(": ") or row["cell"]
        return wrapped(settings, 26, 2) if row["on_front"] else ""
    name = row["label"] if row["postprocess"] == RAW else f"+ {row['postprocess']}"
    return with_dagger(wrapped(name, 32, 4), needs_group_labels(row))
