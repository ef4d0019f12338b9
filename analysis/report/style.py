"""The colours, shapes and wording that all figures and tables share."""

import textwrap
from collections.abc import Sequence

from analysis.measures.metrics import METRICS

INK, GREY = "#222222", "#777777"
# Okabe and Ito's colours without the yellow. Seven by six, so 42 cells go by before a pair recurs.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "x")
DAGGER = "†"
DAGGER_NOTE = f"{DAGGER} Needs group labels at test time."

Styles = dict[str, tuple[str, str]]


def series_styles(cells: Sequence[str]) -> Styles:
    return {
        cell: (COLOURS[index % len(COLOURS)], _SHAPES[index % len(_SHAPES)])
        for index, cell in enumerate(cells)
    }


def with_dagger(name: str, needs_group_labels: bool) -> str:
    return name + DAGGER if needs_group_labels else name


def one_line(text: object) -> str:
    """Without line breaks and control characters, which neither SVG nor LaTeX can hold."""
    return " ".join("".join(c if c.isprintable() else " " for c in str(text)).split())


def wrapped(text: object, width: int, lines: int = 3) -> str:
    """What is too long loses its middle, since names in one study tend to differ at their ends."""
    parts = textwrap.wrap(one_line(text), width)
    if len(parts) > lines:
        parts = [*parts[: lines - 1], "…" + one_line(text)[1 - width :]]
    return "\n".join(parts)


def metric_name(column: str) -> str:
    """`fmr/Asian` is "FMR of Asian". A column that is no metric keeps its name."""
    measure, _, group = column.partition("/")
    if measure not in METRICS and measure not in ("fmr", "fnmr"):
        return column
    name = METRICS[measure].short if measure in METRICS else measure.upper()
    return f"{name} of {group}" if group else name
