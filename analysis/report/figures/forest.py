"""Forest plots: differences with their intervals, a panel for each objective."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from analysis.measures.metrics import metric_of
from analysis.report.canvas import add_footer, marker, panel_grid
from analysis.report.style import COLOURS, GREY, INK, wrapped
from analysis.report.tables.verdict_tables import comparison_caption, main_comparisons, signed_notes
from analysis.report.view import View
from analysis.results.columns import RAW
from analysis.verdicts.comparisons import DECLARED
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, UNDECIDED, UNTESTED, WORSE

_LOOKS = {
    BETTER: ("diamond", COLOURS[0], None),
    WORSE: ("square", COLOURS[1], None),
    LEVELLED_DOWN: ("triangle-down", COLOURS[1], "white"),
    UNDECIDED: ("circle", GREY, "white"),
    UNTESTED: ("x", GREY, None),
}


def comparison_figure(view: View) -> Figure | None:
    rows = main_comparisons(view)
    if rows.empty:
        return None
    notes = [comparison_caption(view, rows), *view.notes(rows["label"])]
    names = rows["label"].map(view.model_name)
    # A post-processed model's baseline goes without saying, since it is post-processed alike.
    is_ambiguous = rows.groupby("label")["baseline"].transform("nunique") > 1
    names = names.mask(is_ambiguous, names + " against " + rows["baseline"])
    if (rows["postprocess"] != RAW).any():
        notes.append(
            "A post-processed method meets its baseline under the same post-processing, and a "
            "post-processed baseline meets its own raw scores."
        )
    if rows["family"].nunique() > 1:
        notes.append("Thick intervals are the declared comparisons.")
    return _forest(rows.assign(name=names, bold=rows["family"] == DECLARED), notes)


def effect_figure(view: View) -> Figure | None:
    rows = view.rows_of(view.findings.effects)
    if rows.empty:
        return None
    names = [f"{row.factor}: {row.level} against {row.reference}" for row in rows.itertuples()]
    note = f"Each ablated factor's mean effect {view.where}, with its interval."
    return _forest(rows.assign(name=names, bold=False), [note, *view.notes()])


def _forest(rows: pd.DataFrame, notes: Sequence[str]) -> Figure:
    places, names = pd.factorize(rows["name"])
    flagged = set(rows.loc[rows["flags"].map(len) > 0, "name"])
    labels = [wrapped(name, 40, 2) + (" *" if name in flagged else "") for name in names]
    pitch = 21 if any("\n" in label for label in labels) else 15
    metrics = rows.assign(place=places).groupby("metric", sort=False)
    size = 165, pitch * (len(names) + 0.6)
    figure, panels = panel_grid(len(metrics), len(metrics), size, (24, 0))
    for axes, (metric, part) in zip(panels, metrics, strict=True):
        _draw(axes, part)
        tested = f"Difference in {part['tested'].iloc[0]}"
        hint = "(better →)" if metric_of(metric).higher_is_better else "(← better)"
        axes.set(xlabel=f"{wrapped(tested, 27, 3)}\n{hint}", yticks=[])
        axes.set_ylim(len(names) - 0.2, -0.8)
    panels[0].set_yticks(range(len(names)), labels, size=7.5)
    legend = [
        (verdict, marker(shape, 6, colour, fill))
        for verdict, (shape, colour, fill) in _LOOKS.items()
        if verdict in set(rows["verdict"])
    ]
    notes = [*notes, *signed_notes(rows)]
    add_footer(figure, legend, [*notes, "* Its table has a caveat."] if flagged else notes)
    return figure


def _draw(axes: Axes, rows: pd.DataFrame) -> None:
    sizes = rows[["difference", "low", "high"]].astype(float).abs().to_numpy()
    reach = 1.1 * sizes[np.isfinite(sizes)].max(initial=0) or 1
    axes.set_xlim(-reach, reach)
    axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True))
    axes.ticklabel_format(axis="x", scilimits=(-4, 4))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.hlines(rows["place"], -reach, reach, color="#eeeeee", linewidth=0.5, zorder=0)
    axes.axvline(0, color=INK, linewidth=0.7)
    for place in rows.loc[rows["difference"].isna(), "place"]:
        axes.text(0.05 * reach, place, "undefined", size=7, color=GREY, va="center")
    for verdict, part in rows.groupby("verdict"):
        shape, colour, fill = _LOOKS[verdict]
        low, high = (part[end].astype(float).clip(-reach, reach) for end in ("low", "high"))
        axes.hlines(
            part["place"], low, high, color=colour, linewidth=np.where(part["bold"], 2.2, 1.1)
        )
        points = axes.add_line(marker(shape, 6, colour, fill))
        points.set(data=(part["difference"], part["place"]), zorder=3)
