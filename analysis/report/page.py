"""Fronts as one interactive page that opens offline, drawn by Plotly."""

import html
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from analysis.fronts import Front, format_value
from analysis.report.panel import (
    AREA,
    GREY,
    INK,
    LABEL_SIZE,
    RING_WIDTH,
    SMALL,
    Panel,
    cell_styles,
    footer_notes,
    lay_out,
)

_PIXELS = 1.8  # per typographic point
_MARGINS = {"l": 75, "r": 230, "t": 45, "b": 55}
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Pareto front</title>
<style>
body {{ font: 15px/1.5 Arial, Helvetica, sans-serif; color: #222; margin: 1.5rem; }}
main {{ display: flex; flex-wrap: wrap; }}
</style>
</head>
<body>
<h1>Pareto front</h1>
<p>Ringed points are on the front. Hover over a point for its settings, and drag to zoom.</p>
<main>{charts}</main>
<ul>{notes}</ul>
</body>
</html>
"""


def save_page(fronts: Sequence[Front], path: Path) -> None:
    styles = cell_styles(fronts)
    panels = [lay_out(front, styles) for front in fronts]
    charts = [
        _chart(panel, styles).to_html(
            full_html=False,
            include_plotlyjs=index == 0,
            div_id=f"front-{index}",
            config={"displaylogo": False, "showSendToCloud": False},
        )
        for index, panel in enumerate(panels)
    ]
    notes = "\n".join(f"<li>{html.escape(note)}</li>" for note in footer_notes(panels))
    path.write_text(_PAGE.format(notes=notes, charts="\n".join(charts)), encoding="utf-8")


def _literal(text: object) -> str:
    """Plotly reads tags and $maths$ in any text that it draws."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("\n", "<br>")


def _chart(panel: Panel, styles: dict[str, tuple[str, str]]) -> go.Figure:
    chart = go.Figure(layout=_layout(panel))
    for index, floor in enumerate(panel.floors):
        _add_line(chart, floor, name="TMR floor", showlegend=index == 0, line_dash="dash")
    _add_line(chart, panel.staircase, name="Pareto front", line_color=INK)
    members = panel.marks[panel.rows["on_front"]]
    chart.add_scatter(
        x=list(members["x"]),
        y=list(members["y"]),
        mode="markers",
        marker={
            "symbol": "circle-open",
            "color": INK,
            "size": list((members["size"] + 2 * RING_WIDTH) * _PIXELS),
            "opacity": 1,
        },
        hoverinfo="skip",
        showlegend=False,
    )
    series = panel.rows["cell"].where(panel.rows["cell"].isin(list(styles)), "")
    for cell, rows in panel.rows.groupby(series, sort=False):
        # Plotly's legend shows the symbol of a series' first point, which should not be hollow.
        rows = rows.sort_values("below_floor")
        marks = panel.marks.loc[rows.index]
        bars = {"color": marks["colour"].iloc[0] if cell else GREY, "thickness": 1.2, "width": 0}
        chart.add_scatter(
            x=list(marks["x"]),
            y=list(marks["y"]),
            error_x={"array": list(marks["x_std"]), **bars},
            error_y={"array": list(marks["y_std"]), **bars},
            mode="markers",
            name=_literal(cell),
            showlegend=bool(cell),
            marker={
                "symbol": list(marks["shape"] + np.where(rows["below_floor"], "-open", "")),
                "color": list(marks["colour"]),
                "size": list(marks["size"] * _PIXELS * 0.85),
                "opacity": list(np.where((marks["size"] == SMALL) & ~rows["on_front"], 0.45, 1)),
                "line": {"width": list(rows["below_floor"] * 1.2)},
            },
            hovertext=[_hover(row, panel.front) for row in rows.to_dict("records")],
            hoverinfo="text",
        )
    for label in panel.labels:
        x, y = label.centre
        font = {"size": LABEL_SIZE * _PIXELS, "color": label.colour}
        chart.add_annotation(x=x, y=y, text=_literal(label.text), font=font, showarrow=False)
        if label.leader is not None:
            _add_line(chart, label.leader, showlegend=False, line_width=0.8)
    if panel.marks.empty:
        chart.add_annotation(x=0.5, y=0.5, text="Nothing to draw", showarrow=False)
    return chart


def _add_line(chart: go.Figure, points: np.ndarray, **style: object) -> None:
    x, y = points.T.tolist()
    style = {"line_color": GREY, "line_width": 1.3, **style}
    chart.add_scatter(x=x, y=y, mode="lines", hoverinfo="skip", **style)


def _layout(panel: Panel) -> dict[str, object]:
    def axis(title: str | None, limits: np.ndarray) -> dict[str, object]:
        return {
            "title": {"text": _literal(title or "")},
            "range": limits.tolist(),
            "visible": title is not None,
            "showgrid": True,
            "gridcolor": "#eeeeee",
        }

    return {
        "template": "simple_white",
        "title": {"text": _literal(panel.title), "x": 0, "xref": "paper"},
        "font": {"family": "Arial, Helvetica, sans-serif", "size": 13},
        "width": AREA[0] * _PIXELS + _MARGINS["l"] + _MARGINS["r"],
        "height": AREA[1] * _PIXELS + _MARGINS["t"] + _MARGINS["b"],
        # The labels were placed for a plotting area of exactly this size.
        "margin": {**_MARGINS, "autoexpand": False},
        "xaxis": axis(panel.x_title, panel.limits[:, 0]),
        "yaxis": axis(panel.y_title, panel.limits[:, 1]),
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "align": "left"},
    }


def _hover(row: dict[str, object], front: Front) -> str:
    lines = []
    for name in front.objectives:
        spread = row[f"{name}_std"]
        error = "" if pd.isna(spread) else f" ± {format_value(spread, 2)}"
        lines.append(f"{name}: {format_value(row[name])}{error}")
    details = ["seeds", "false_matches", *front.settings]
    lines += [
        f"{name}: {format_value(row[name])}"
        for name in details
        if name not in front.objectives and pd.isna(row.get(name)) is not True
    ]
    if row["below_floor"]:
        lines.append("below the TMR floor")
    title = f"{row['cell']} (search trial)" if row["role"] == "search" else row["label"]
    return f"<b>{_literal(title)}</b><br>" + "<br>".join(map(_literal, lines))
