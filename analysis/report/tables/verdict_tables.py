"""The tables that judge models on a data set: comparisons, effects and the front's members."""

from typing import Any

import pandas as pd

from analysis.measures.metrics import METRICS
from analysis.report.pareto.marks import needs_group_labels
from analysis.report.style import metric_name, with_dagger
from analysis.report.tables.number_format import UNDEFINED, NumberFormat, seed_count
from analysis.report.tables.table import Column, Entry, Table
from analysis.report.view import View
from analysis.verdicts.paired_test import BETTER, WORSE

_JUDGEMENT = [Column("Difference"), Column("Smallest detectable"), Column("Verdict", "word")]
_DETECTABLE = (
    "Not distinguishable does not mean equal: a true difference below the smallest detectable "
    "one could well have been missed, and where that is none, any could."
)


def comparison_caption(view: View, rows: pd.DataFrame) -> str:
    baselines, most = rows["baseline"].unique(), rows["comparisons"].max()
    return (
        f"Paired differences from {baselines[0] if len(baselines) == 1 else 'each baseline'} "
        f"{view.where} over {seed_count(rows['seeds'])}, with 95% intervals"
        + (f" corrected for {most:.0f} comparisons." if most > 1 else ".")
    )


def comparison_table(view: View) -> Table | None:
    rows = view.rows_of(view.findings.comparisons)
    if rows.empty:
        return None
    formats, several = _formats(rows, "value"), rows["baseline"].nunique() > 1
    body = [
        [
            Entry(view.model_name(row.label), [f"against {row.baseline}"] if several else []),
            Entry(metric_name(row.metric)),
            Entry(formats[row.metric].number(row.value)),
            Entry(formats[row.metric].number(row.baseline_value)),
            *_judgement(row, formats[row.metric]),
        ]
        for row in rows.itertuples()
    ]
    return Table(
        f"comparison-{view.slug}",
        comparison_caption(view, rows),
        [
            Column("Model", "text"),
            Column("Measure", "word"),
            Column("Value"),
            Column("Baseline"),
            *_JUDGEMENT,
        ],
        body,
        rows.assign(flags=rows["flags"].map(" ".join)),
        [_DETECTABLE, *view.notes(rows["label"])],
    )


def effect_table(view: View) -> Table | None:
    rows = view.rows_of(view.findings.effects)
    if rows.empty:
        return None
    formats = _formats(rows, "difference")
    body = [
        [
            Entry(f"{row.factor}: {row.level}", [f"against {row.reference}"]),
            Entry(metric_name(row.metric)),
            Entry(f"{row.cells:.0f}"),
            *_judgement(row, formats[row.metric]),
        ]
        for row in rows.itertuples()
    ]
    return Table(
        f"effects-{view.slug}",
        f"Each ablated factor's effect {view.where}: the mean change over pairs of cells that "
        "differ in it alone, with its interval.",
        [
            Column("Factor", "text"),
            Column("Measure", "word"),
            Column("Pairs of cells"),
            *_JUDGEMENT,
        ],
        body,
        rows.assign(flags=rows["flags"].map(" ".join)),
        [_DETECTABLE, *view.notes()],
    )


def front_table(view: View) -> Table | None:
    """Members, final runs and references: a search's other trials are in the results table."""
    names, points = list(view.front.objectives), view.front.distinct
    ends = [f"{name}{end}" for name in names for end in ("", "_low", "_high")]
    kept = ["label", "role", "postprocess", "needs_group_labels", "on_front", "below_floor"]
    rows = points[points["on_front"] | (points["role"] != "search")]
    rows = rows.reindex(columns=[*kept, "front_chance", *ends])
    if rows.empty:
        return None
    rows = rows.sort_values(["on_front", "front_chance"], ascending=False, kind="stable")
    formats = {n: NumberFormat.of(rows[n], rows[f"{n}_high"] - rows[f"{n}_low"]) for n in names}
    body = [
        [
            Entry(
                with_dagger(row["label"], needs_group_labels(row)),
                ["search trial"] if row["role"] == "search" else [],
            ),
            Entry("yes" if row["on_front"] else "below the floor" if row["below_floor"] else "no"),
            Entry(UNDEFINED if pd.isna(row["front_chance"]) else f"{row['front_chance']:.0%}"),
            *(
                Entry(
                    form.number(row[name]), form.interval(row[f"{name}_low"], row[f"{name}_high"])
                )
                for name, form in formats.items()
            ),
        ]
        for row in rows.to_dict("records")
    ]
    volume = view.front.hypervolume
    chosen = "" if view.front.chosen_on == view.name else f", as chosen on {view.front.chosen_on}"
    return Table(
        f"front-{view.slug}",
        f"The Pareto front {view.where}{chosen}, with 95% intervals."
        + ("" if volume is None else f" Its hypervolume is {volume:.3f}."),
        [
            Column("Model", "text"),
            Column("On the front", "word"),
            Column("Chance of being on it"),
            *(Column(metric_name(name)) for name in names),
        ],
        body,
        rows,
        view.notes(rows["label"]),
    )


def _formats(rows: pd.DataFrame, column: str) -> dict[str, NumberFormat]:
    return {
        metric: NumberFormat.of(part[column], part["high"] - part["low"])
        for metric, part in rows.groupby("metric")
    }


def _judgement(row: Any, number_format: NumberFormat) -> list[Entry]:
    interval = number_format.interval(row.low, row.high, signed=True)
    low, high = METRICS[row.metric].bounds
    tone = row.verdict if row.verdict in (BETTER, WORSE) else ""
    return [
        Entry(number_format.number(row.difference, signed=True), interval),
        Entry("none" if row.detectable > high - low else number_format.number(row.detectable)),
        Entry(row.verdict, footnotes=list(row.flags), tone=tone),
    ]
