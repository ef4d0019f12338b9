"""The words that go with a front's figure: its caption, and what a page says of each point."""

from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from analysis.errors import name_some
from analysis.fronts.from_table import LISTED
from analysis.fronts.front import Front
from analysis.fronts.point_names import format_value
from analysis.measures.fairness import Array
from analysis.measures.metrics import METRICS, WITHOUT_FMR, format_rate
from analysis.report.canvas import Spot
from analysis.report.pareto.layout import Layout
from analysis.report.style import DAGGER_NOTE, metric_name, one_line, scale_of, with_dagger
from analysis.results.columns import RAW, REFERENCE, SEED_STD
from analysis.results.seed_count import seed_count
from analysis.verdicts.paired_test import UNDECIDED, UNTESTED
from analysis.verdicts.signed_gini import RATES


def axis_title(front: Front, name: str, in_percent: bool) -> str:
    title, measure = metric_name(name), name.partition("/")[0]
    at_target = title != name and "@" not in measure and measure not in WITHOUT_FMR
    title += " (%)" if in_percent else ""
    if at_target and front.target_fmr is not None:
        title += f" at FMR {format_rate(front.target_fmr)}"
    good = "fairer" if measure in METRICS and METRICS[measure].needs_groups else "better"
    return f"{title}, {'higher' if front.objectives[name] else 'lower'} is {good}"


def front_caption(front: Front, rows: pd.DataFrame, layout: Layout, postprocess: str) -> str:
    names = [
        f"{METRICS[name].long} ({METRICS[name].short})" if name in METRICS else metric_name(name)
        for name in reversed(front.objectives)
    ]
    first = " against ".join(names) + (f" on {front.dataset}" if front.dataset else "")
    first += "" if postprocess == RAW else f", after {postprocess}"
    is_reference = rows["role"] == REFERENCE
    if rows["seeds"].max() > 1:
        first += f", as means over {seed_count(rows.loc[~is_reference, 'seeds'])}"
        if is_reference.any():
            first += f" (but one model for {name_some(list(rows.loc[is_reference, 'name']), 3)})"
    sentences = [f"{first[0].upper()}{first[1:]}.", *_uncertainty(front, rows, layout)]
    if unnamed := list(rows.loc[~layout.is_named & (rows["role"] != "search"), "name"]):
        which = ", ".join(unnamed) if len(unnamed) < 4 else f"{len(unnamed)} of {len(rows)} points"
        sentences.append(f"Not named, for lack of room: {which}.")
    if rows["needs_group_labels"].any():
        sentences.append(DAGGER_NOTE)
    # The marks show who is below a floor.
    return one_line(" ".join([*sentences, *(note for note in front.notes if "floor" not in note)]))


def _uncertainty(front: Front, rows: pd.DataFrame, layout: Layout) -> Iterator[str]:
    if (rows["role"] == LISTED).any():
        if layout.has_bars.any():
            yield "Bars are ±1 standard deviation over seeds, and are no test of a difference."
        return
    if not layout.has_bars.any():
        verdicts = rows[[f"{name}_verdict" for name in front.objectives]]
        if (
            len(rows) > 1
            and "search" not in set(rows["role"])
            and verdicts.eq(UNTESTED).all(axis=None)
        ):
            yield "No intervals are drawn, so the differences may be chance."
        return
    baselines = list(rows.loc[rows["is_baseline"], "name"])
    rival = baselines[0] if len(baselines) == 1 else "each model's baseline"
    yield (
        f"Marks give paired tests against {rival} (dashed lines), over "
        f"{rows['tested_over'].iloc[0]}, at 5% after correction for multiple comparisons."
    )
    for name, own in rows[~rows["is_baseline"]].groupby("baseline") if len(baselines) > 1 else ():
        yield f"{name} is the baseline of {name_some(list(own['name']), 8)}."
    barred, x = list(rows.loc[layout.has_bars, "name"]), next(iter(front.objectives))
    some = "" if len(barred) == (~rows["is_baseline"]).sum() else f" (for {name_some(barred, 3)})"
    yield f"Bars{some} are intervals of the paired difference in {metric_name(x)}, at that level."
    if x in RATES:
        yield f"The marks test a less noisy, signed form of {metric_name(x)}, and so can be surer."


def title_lines(front: Front, rows: pd.DataFrame, postprocess: str) -> list[str]:
    """What a reader must know before comparing the points' heights."""
    y, parts = list(front.objectives)[-1], []
    if postprocess != RAW:
        parts.append(with_dagger(f"All with {postprocess}", rows["needs_group_labels"].any()))
    verdicts = set(rows[~rows["is_baseline"]].filter(regex="_verdict$").to_numpy().flat)
    if verdicts - {UNTESTED} == {UNDECIDED}:
        parts.append("No method differs clearly from its baseline")
    if len(front.objectives) > 1 and pd.notna(margin := rows[f"{y}_margin"].median()):
        size = f"{scale_of(y) * margin:.2g}{' points' * (scale_of(y) > 1)}"
        parts.append(f"Differences in {metric_name(y)} are uncertain by about ±{size}")
    return parts if len(rows) else ["Nothing to draw"]


def spots_of(front: Front, rows: pd.DataFrame, axes: Axes, places: Array) -> list[Spot]:
    shares = (axes.transData - axes.figure.transFigure).transform(places.reshape(-1, 2))
    spots = [
        Spot(x, 1 - y, str(row["config"]), [row["label"], *_details(front, row)])
        for (x, y), row in zip(shares, rows.to_dict("records"), strict=True)
    ]
    # Later ones lie on top.
    return spots[::-1]


def _details(front: Front, row: dict[str, Any]) -> Iterator[str]:
    for name in front.objectives:
        line = f"{metric_name(name)}: {format_value(row[name], 3)}"
        if pd.notna(row.get(f"{name}_low")) and row["role"] != "search":
            ends = (format_value(row[f"{name}_{end}"], 3) for end in ("low", "high"))
            line += f", 95% interval {' to '.join(ends)}"
        elif pd.notna(spread := row[name + SEED_STD]):
            line += f" ± {format_value(spread, 2)} (std over seeds)"
        verdict = row[f"{name}_verdict"]
        yield line if verdict == UNTESTED else f"{line} ({verdict})"
    if pd.notna(row.get("front_chance")):
        yield f"chance of being on the front: {row['front_chance']:.0%}"
    if row["below_floor"]:
        yield "below the TMR floor"
    seeds = [] if row["role"] == REFERENCE else ["seeds"]
    for name in (*seeds, "false_matches", *front.settings):
        if name not in front.objectives and pd.isna(row.get(name)) is not True:
            yield f"{name}: {format_value(row[name])}"
