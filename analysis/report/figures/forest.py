"""Forest plots: differences with their intervals, a panel for each objective."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from analysis.measures.metrics import metric_of
from analysis.report.canvas import Picture, finish, marker, panel_grid
from analysis.report.style import GREY, INK, VERDICT_LOOKS, WIDTHS, scale_of, wrapped
from analysis.report.tables.verdict_tables import (
    comparison_caption,
    main_comparisons,
    searched_too,
    signed_notes,
)
from analysis.report.view import View
from analysis.results.columns import RAW
from analysis.verdicts.comparisons import DECLARED


def comparison_figure(view: View) -> Picture | None:
    rows = main_comparisons(view)
    if rows.empty:
        return None
    notes = [comparison_caption(view, rows), *view.notes(rows["label"])]
    names = rows["label"].map(lambda label: view.model_name(label, short=True))
    # A post-processed model's baseline goes without saying, since it is post-processed alike.
    is_ambiguous = rows.groupby("label")["baseline"].transform("nunique") > 1
    if is_ambiguous.any():
        is_ambiguous |= rows["postprocess"] == RAW
    names = names.mask(is_ambiguous, names + " against " + rows["baseline"])
    if (rows["postprocess"] != RAW).any():
        notes.append(
            "A post-processed method meets its baseline under the same post-processing, and a "
            "post-processed baseline meets its own raw scores."
        )
    if rows["family"].nunique() > 1:
        notes.append("Thick intervals are the declared comparisons.")
    return _forest(rows.assign(name=names, bold=rows["family"] == DECLARED), notes)


def effect_figure(view: View) -> Picture | None:
    rows = view.rows_of(view.findings.effects)
    if rows.empty:
        return None
    names = [f"{row.factor}: {row.level} against {row.reference}" for row in rows.itertuples()]
    note = f"Each ablated factor's mean effect {view.where}, with its interval.{searched_too(view)}"
    return _forest(rows.assign(name=names, bold=False), [note, *view.notes()])


def _forest(rows: pd.DataFrame, notes: Sequence[str]) -> Picture:
    places, names = pd.factorize(rows["name"])
    flagged = set(rows.loc[rows["flags"].map(len) > 0, "name"])
    labels = [wrapped(name, 48, 2) + (" (!)" if name in flagged else "") for name in names]
    pitch = 0.03 + 0.13 * max(1 + label.count("\n") for label in labels)
    metrics = rows.assign(place=places).groupby("metric", sort=False)
    figure, panels = panel_grid(len(metrics), 3, WIDTHS["page"], 0.9 + pitch * (len(names) + 0.6))
    for axes, (metric, part) in zip(panels, metrics, strict=True):
        scale, ends = scale_of(str(metric)), ["difference", "low", "high"]
        _draw(axes, part.assign(**{end: scale * part[end].astype(float) for end in ends}))
        tested = f"Difference in {part['tested'].iloc[0]}" + (" (points)" if scale > 1 else "")
        hint = "(better →)" if metric_of(metric).higher_is_better else "(← better)"
        axes.set(xlabel=f"{wrapped(tested, 27, 3)}\n{hint}", yticks=[])
        axes.set_ylim(len(names) - 0.2, -0.8)
    for axes in panels[::3]:
        axes.set_yticks(range(len(names)), labels)
    legend = [
        (verdict, marker(shape, 5, colour, fill))
        for verdict, (shape, colour, fill) in VERDICT_LOOKS.items()
        if verdict in set(rows["verdict"])
    ]
    notes = [*notes, *signed_notes(rows)]
    return finish(figure, legend, [*notes, "(!) Its table has a caveat."] if flagged else notes)


def _draw(axes: Axes, rows: pd.DataFrame) -> None:
    sizes = rows[["difference", "low", "high"]].astype(float).abs().to_numpy()
    reach = 1.1 * sizes[np.isfinite(sizes)].max(initial=0) or 1
    axes.set_xlim(-reach, reach)
    axes.xaxis.set_major_locator(MaxNLocator(4, symmetric=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:g}".replace("-", "\N{MINUS SIGN}"))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.hlines(rows["place"], -reach, reach, color="#eeeeee", linewidth=0.5, zorder=0)
    axes.axvline(0, color=INK, linewidth=0.7)
    for place in rows.loc[rows["difference"].isna(), "place"]:
        axes.text(0.05 * reach, place, "undefined", color=GREY, va="center")
    for verdict, part in rows.groupby("verdict"):
        shape, colour, fill = VERDICT_LOOKS[verdict]
        low, high = (part[end].astype(float).clip(-reach, reach) for end in ("low", "high"))
        axes.hlines(
            part["place"], low, high, color=colour, linewidth=np.where(part["bold"], 2.2, 1.1)
        )
        points = axes.add_line(marker(shape, 5, colour, fill))
        points.set(data=(part["difference"], part["place"]), zorder=3)
