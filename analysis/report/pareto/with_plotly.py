"""A front's panel as the JSON that Plotly draws in a browser."""

import html
from typing import Any

import numpy as np
import pandas as pd

from analysis.fronts.front import Front
from analysis.fronts.point_names import format_value
from analysis.measures.fairness import Array
from analysis.report.pareto.label_choice import AREA, LABEL_SIZE
from analysis.report.pareto.lines import LineKind
from analysis.report.pareto.marks import (
    DOT,
    DOT_NAME,
    INTERVAL,
    LARGE,
    RING_WIDTH,
    SMALL,
    error_bars,
    needs_group_labels,
)
from analysis.report.pareto.panel import Panel
from analysis.report.style import GREY, INK, Styles, metric_name, wrapped

Json = dict[str, Any]

_PIXELS = 1.8  # per typographic point
_MARGINS = {"l": 85, "r": 260, "t": 40, "b": 65}
_LEADER = LineKind("leader", "", 0.4)


def front_chart(panel: Panel, styles: Styles) -> Json:
    """Each point's `customdata` is its configuration's id and its name."""
    traces = []
    series = panel.rows["cell"].where(panel.rows["cell"].isin(list(styles)), "")
    for rank, cell in enumerate([*styles, ""]):
        if (series == cell).any():
            group = {"legendgroup": f"cell {rank}", "legendrank": rank}
            traces += [trace | group for trace in _cell_traces(panel, series == cell, cell, styles)]
    traces += [_line(line.points, line.kind, line.colour) for line in panel.lines]
    traces += [
        _line(np.full((1, 2), None), kind, GREY) | {"name": _literal(kind.name), "showlegend": True}
        for kind in dict.fromkeys(line.kind for line in panel.lines)
    ]
    traces += [_line(a.leader, _LEADER, INK) for a in panel.labels if a.leader is not None]
    if len(dotted := panel.marks.loc[panel.marks["dotted"], ["x", "y"]].to_numpy(float)):
        dot = {"color": INK, "size": DOT * _PIXELS}
        name = _literal(wrapped(DOT_NAME, 28))
        traces.append(_trace(dotted, "markers", marker=dot, name=name, showlegend=True))
    # Points go on top of all lines.
    traces.sort(key=lambda trace: trace["mode"] == "markers")
    return {"data": traces, "layout": _layout(panel)}


def _literal(text: object) -> str:
    """Plotly reads tags and $maths$ in any text that it draws."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("\n", "<br>")


def _trace(points: Array, mode: str, **rest: object) -> Json:
    x, y = points.T.tolist()
    return {"x": x, "y": y, "mode": mode, "hoverinfo": "skip", "showlegend": False, **rest}


def _line(points: Array, kind: LineKind, colour: str) -> Json:
    width = kind.width * _PIXELS * 0.85
    dash = ",".join(f"{length * width:.1f}px" for length in kind.dashes) or "solid"
    line = {"color": colour, "width": width, "dash": dash}
    return _trace(points, "lines", line=line, legendgroup=kind.key)


def _cell_traces(panel: Panel, chosen: pd.Series, cell: str, styles: Styles) -> list[Json]:
    marks = panel.marks[chosen].sort_values("size", kind="stable")
    rows = panel.rows.loc[marks.index]
    colour, shape = styles.get(cell, (GREY, "circle"))
    traces = []
    for kind, group in marks.groupby("bars"):
        bars = error_bars(group)
        broken = np.concatenate([bars, np.full((len(bars), 1, 2), None)], axis=1).reshape(-1, 2)
        look = {"line": {"color": colour, "width": 1.2}, "opacity": 0.3 if kind == INTERVAL else 1}
        traces.append(_trace(broken, "lines", **look))
    positions, members = marks[["x", "y"]].to_numpy(float), rows["on_front"].to_numpy(bool)
    sizes = marks["size"].to_numpy(float) * _PIXELS
    rings = (sizes[members] + 2 * RING_WIDTH * _PIXELS).tolist()
    ring = {"symbol": "circle-open", "color": INK, "size": rings, "opacity": 1}
    traces.append(_trace(positions[members], "markers", marker=ring))
    dots = {
        "symbol": list(marks["shape"]),
        "color": list(marks["fill"]),
        "size": (sizes * 0.85).tolist(),
        "opacity": np.where((marks["size"] == SMALL) & ~members, 0.45, 1).tolist(),
        "line": {"color": list(marks["colour"]), "width": 1.2},
    }
    records = rows.to_dict("records")
    hover = {
        "hoverinfo": "text",
        "hovertext": [_hover(row, panel.front) for row in records],
        "customdata": [[str(row["config"]), _title(row)] for row in records],
    }
    traces.append(_trace(positions, "markers", marker=dots, **hover))
    if cell:
        key = {"symbol": shape, "color": colour, "size": LARGE * _PIXELS * 0.85}
        name = _literal(wrapped(cell, 28))
        traces.append(
            _trace(np.full((1, 2), None), "markers", marker=key, name=name, showlegend=True)
        )
    return traces


def _layout(panel: Panel) -> Json:
    def axis(title: str | None, limits: Array) -> Json:
        return {
            "title": {"text": _literal(title or ""), "standoff": 14},
            "range": limits.tolist(),
            "visible": title is not None and not panel.marks.empty,
            "gridcolor": "#eeeeee",
            "linecolor": INK,
            "ticks": "outside",
            "zeroline": False,
            "exponentformat": "e",
        }

    labels = [
        {
            "x": label.centre[0],
            "y": label.centre[1],
            "text": _literal(label.text),
            "font": {"size": LABEL_SIZE * _PIXELS, "color": label.colour},
            "bgcolor": "rgba(255,255,255,0.75)",
            "borderpad": 0,
            "showarrow": False,
        }
        for label in panel.labels
    ]
    if panel.marks.empty:
        labels.append({"x": 0.5, "y": 0.5, "text": "Nothing to draw", "showarrow": False})
    return {
        "title": {"text": _literal(panel.title), "x": 0, "xref": "paper", "font": {"size": 15}},
        "font": {"family": "Arial, Helvetica, sans-serif", "size": 13, "color": INK},
        "width": AREA[0] * _PIXELS + _MARGINS["l"] + _MARGINS["r"],
        "height": AREA[1] * _PIXELS + _MARGINS["t"] + _MARGINS["b"],
        # The labels were placed for a plotting area of exactly this size.
        "margin": {**_MARGINS, "autoexpand": False},
        "xaxis": axis(panel.x_title, panel.limits[:, 0]),
        "yaxis": axis(panel.y_title, panel.limits[:, 1]),
        "meta": {"positiveX": not (panel.marks["x"] < 0).any()},
        "annotations": labels,
        "showlegend": True,
        "legend": {"tracegroupgap": 0},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left", "font": {"color": INK}},
    }


def _title(row: Json) -> str:
    return f"{row['cell']} (search trial)" if row["role"] == "search" else str(row["label"])


def _hover(row: Json, front: Front) -> str:
    lines = []
    for name in front.objectives:
        low, high, spread = (row.get(f"{name}_{end}") for end in ("low", "high", "std"))
        error = "" if pd.isna(spread) else f" ± {format_value(spread, 2)} (std over seeds)"
        if pd.notna(low) and pd.notna(high):
            error = f", 95% interval {format_value(low, 3)} to {format_value(high, 3)}"
        lines.append(f"{metric_name(name)}: {format_value(row[name])}{error}")
    if pd.notna(row.get("front_chance")):
        lines.append(f"chance of being on the front: {row['front_chance']:.0%}")
    details = {"seeds": "seeds", "false_matches": "false matches"}
    lines += [
        f"{details.get(name, name)}: {wrapped(format_value(row[name]), 60)}"
        for name in [*details, *front.settings]
        if name not in front.objectives and pd.isna(row.get(name)) is not True
    ]
    if row["below_floor"]:
        lines.append("below the TMR floor")
    if needs_group_labels(row):
        lines.append("needs group labels at test time")
    return f"<b>{_literal(wrapped(_title(row), 60))}</b><br>" + "<br>".join(map(_literal, lines))
