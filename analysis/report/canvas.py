"""Figures for print: a grid of panels of a fixed size, with a legend and notes below it."""

import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.text import Text

from analysis.report.style import one_line, wrapped

_STYLE = {
    "font.size": 8.5,
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "pdf.fonttype": 42,  # TrueType, which publishers require
    "svg.fonttype": "none",  # text that can be edited and searched
    "svg.hashsalt": "fairsweep",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed place saves measuring every tick
    "axes.titlesize": 8.5,
    "grid.color": "#eeeeee",
    "grid.linewidth": 0.5,
}
# For the scripts that DejaVu Sans lacks, where one of them is installed.
_FALLBACK_FONTS = ("Noto Sans CJK JP", "WenQuanYi Zen Hei", "Arial Unicode MS", "Microsoft YaHei")
MARKERS = {
    "circle": "o",
    "square": "s",
    "triangle-up": "^",
    "triangle-down": "v",
    "diamond": "D",
    "cross": "P",
    "x": "X",
}
# Squares reach further from their centre than the other shapes of one nominal size.
_SHRINK = {"square": 0.85, "diamond": 0.75}
_OPTIONS: dict[str, dict[str, Any]] = {
    ".pdf": {"metadata": {"CreationDate": None}},
    ".svg": {"metadata": {"Date": None}},
    ".png": {"pil_kwargs": {"compress_level": 2}},
}
_DPI = 200


@contextmanager
def drawing() -> Iterator[None]:
    """Draw in the report's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE, _fonts()]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        yield


@cache
def _fonts() -> dict[str, list[str]]:
    installed = [name for name in _FALLBACK_FONTS if name in fontManager.get_font_names()]
    return {"font.family": ["DejaVu Sans", *installed[:1], "sans-serif"]}


def panel_grid(
    count: int, columns: int, size: tuple[float, float], gaps: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Lengths are typographic points. Titles and ticks hang outside, and `save` takes them in."""
    columns = min(columns, count)
    width = (size[0] + gaps[0]) * columns - gaps[0]
    height = (size[1] + gaps[1]) * -(-count // columns) - gaps[1]
    figure = Figure(figsize=(width / 72, height / 72), dpi=_DPI)
    FigureCanvasAgg(figure)
    panels = []
    for index in range(count):
        row, column = divmod(index, columns)
        left, top = column * (size[0] + gaps[0]), height - row * (size[1] + gaps[1])
        box = left / width, (top - size[1]) / height, size[0] / width, size[1] / height
        panels.append(figure.add_axes(box))
    return figure, panels


def add_footer(figure: Figure, legend: Sequence[tuple[str, Artist]], notes: Sequence[str]) -> None:
    width, height = figure.get_size_inches() * 72
    further_lines = max((axes.get_xlabel().count("\n") for axes in figure.axes), default=0)
    top, width = -(38 + 10 * further_lines) / height, max(width, 240)
    if legend:
        names = [wrapped(name, 48, 2) for name, _ in legend]
        longest = max(len(line) for name in names for line in name.split("\n"))
        box = figure.legend(
            [handle for _, handle in legend],
            names,
            loc="upper left",
            bbox_to_anchor=(0, top),
            ncols=max(1, int(width / (30 + 3.8 * longest))),
            fontsize=7,
            frameon=False,
            borderaxespad=0,
            borderpad=0,
        )
        top = box.get_window_extent().y0 / figure.bbox.height - 7 / height
    lines = [line for note in notes for line in textwrap.wrap(one_line(note), int(width / 3.5))]
    for number, line in enumerate(lines):
        figure.text(0, top - (6 + 9.5 * number) / height, line, size=6.5, color="#444444")


def marker(shape: str, size: float, colour: str, fill: str | None = None) -> Line2D:
    is_solid = fill in (None, colour)
    return Line2D(
        [],
        [],
        color=colour,
        linestyle="none",
        marker=MARKERS[shape],
        markersize=size * _SHRINK.get(shape, 1),
        markerfacecolor=fill or colour,
        markeredgecolor=colour,
        markeredgewidth=0 if is_solid else 0.8,
    )


def save(figure: Figure, paths: Sequence[Path]) -> None:
    """Save the figure to each path, without dates, so that the same figure gives the same bytes."""
    with drawing():
        # Matplotlib 3.11 embeds a font again for its ligatures, which doubles a PDF's time.
        for text in figure.findobj(Text) if hasattr(Text, "set_fontfeatures") else ():
            text.set_fontfeatures(["-liga"])
        box = figure.get_tightbbox().padded(0.08)
        for path in paths:
            figure.savefig(path, bbox_inches=box, **_OPTIONS[path.suffix.lower()])
