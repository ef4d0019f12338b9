"""The tables that judge models on a data set: comparisons, effects and the front's members."""

from typing import Any

import pandas as pd

from analysis.fronts.caveats import seed_notes
from analysis.measures.metrics import metric_of
from analysis.report.style import metric_name, with_dagger
from analysis.report.tables.number_format import UNDEFINED, NumberFormat
from analysis.report.tables.table import Column, Entry, Table
from analysis.report.view import View
from analysis.results.columns import CANDIDATE
from analysis.verdicts.comparisons import DECLARED, seeds_of
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, WORSE
from analysis.verdicts.signed_gini import RATES

_SIGNED = (
    "A signed FPD or FND holds the groups' order fixed, so that noise does not inflate it. Its "
    "difference and interval are not those of the values shown."
)
_JUDGEMENT = [
    Column("Tested", "text"),
    Column("Difference"),
    Column("Smallest detectable"),
    Column("Verdict", "word"),
]
_DETECTABLE = (
    "Not distinguishable does not mean equal: a true difference below the smallest detectable "
    "one could well have been missed, and where that is none, any could."
)


def main_comparisons(view: View) -> pd.DataFrame:
    """The declared comparisons and those in the objectives, without the other group rates."""
    rows = view.rows_of(view.findings.comparisons)
    return rows[(rows["family"] == DECLARED) | ~rows["metric"].str.contains("/", regex=False)]


def comparison_caption(view: View, rows: pd.DataFrame) -> str:
    baselines, sizes = rows["baseline"].unique(), rows.groupby("family")["comparisons"].max()
    families = " and ".join(f"{size:.0f} {family}" for family, size in sizes.items())
    over = "" if rows["fixed"].all() else f" over {seeds_of(rows)}"
    return (
        f"Paired differences from {baselines[0] if len(baselines) == 1 else 'each baseline'} "
        f"{view.where}{over}, with 95% intervals corrected for "
        f"{families} comparison(s){', each family apart' if len(sizes) > 1 else ''}."
    )


def signed_notes(rows: pd.DataFrame) -> list[str]:
    return [_SIGNED] if rows["metric"].isin(list(RATES)).any() else []


def comparison_table(view: View) -> Table | None:
    return _comparisons(view, main_comparisons(view), "comparison")


def group_comparison_table(view: View) -> Table | None:
    rows = view.rows_of(view.findings.comparisons)
    return _comparisons(view, rows.drop(main_comparisons(view).index), "group-comparison")


def _comparisons(view: View, rows: pd.DataFrame, kind: str) -> Table | None:
    if rows.empty:
        return None
    form, several = _format(rows, "value"), rows["baseline"].nunique() > 1
    body = [
        [
            Entry(view.model_name(row.label), [f"against {row.baseline}"] if several else []),
            Entry(metric_name(row.metric), [row.family]),
            Entry(form.number(row.value)),
            Entry(form.number(row.baseline_value)),
            *_judgement(row, form),
        ]
        for row in rows.itertuples()
    ]
    first = [Column("Model", "text"), Column("Measure", "word"), Column("Value")]
    first.append(Column("Baseline"))
    return _judged(view, kind, comparison_caption(view, rows), first, body, rows)


def searched_too(view: View) -> str:
    """The end of a caption on effects."""
    is_searched = any(cell.searched for cell in view.findings.study.cells.values())
    return " Each cell has its own search's settings, and an effect includes them." * is_searched


def effect_table(view: View) -> Table | None:
    rows = view.rows_of(view.findings.effects)
    if rows.empty:
        return None
    form = _format(rows, "difference")
    body = [
        [
            Entry(f"{row.factor}: {row.level}", [f"against {row.reference}"]),
            Entry(metric_name(row.metric)),
            Entry(f"{row.cells:.0f}"),
            *_judgement(row, form),
        ]
        for row in rows.itertuples()
    ]
    caption = (
        f"Each ablated factor's effect {view.where}: the mean change over pairs of cells that "
        f"differ in no other factor, with its interval.{searched_too(view)}"
    )
    first = [Column("Factor", "text"), Column("Measure", "word"), Column("Pairs of cells")]
    return _judged(view, "effects", caption, first, body, rows)


def _judged(
    view: View, kind: str, caption: str, first: list[Column], body: list[Any], rows: pd.DataFrame
) -> Table:
    # An effect is judged from its own spread.
    pooling = [] if kind == "effects" else view.pooling_notes
    notes = [*signed_notes(rows), *pooling, _DETECTABLE, *view.notes(rows.get("label", ()))]
    values = rows.assign(flags=rows["flags"].map(" ".join))
    return Table(f"{kind}-{view.slug}", caption, [*first, *_JUDGEMENT], body, values, notes)


def front_table(view: View) -> Table | None:
    """Every confirmed configuration and reference, the front's members first."""
    names, points = list(view.front.objectives), view.front.distinct
    ends = [f"{name}{end}" for name in names for end in ("", "_low", "_high")]
    kept = ["label", "role", "postprocess", "needs_group_labels", "on_front", "below_floor"]
    rows = points.reindex(columns=[*kept, "front_chance", *ends])
    if rows.empty:
        return None
    rows = rows.sort_values(["on_front", "front_chance"], ascending=False, kind="stable")
    formats = {n: NumberFormat.of(rows[n], rows[f"{n}_high"] - rows[f"{n}_low"]) for n in names}
    body = [
        [
            Entry(
                with_dagger(row["label"], row["needs_group_labels"]),
                ["exploratory"] if row["role"] == CANDIDATE else [],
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
        [*seed_notes(points, view.front.shifts), *view.notes(rows["label"])],
    )


def _format(rows: pd.DataFrame, column: str) -> NumberFormat:
    """The measures share their columns, and so all get the digits of the finest."""
    parts = (part for _, part in rows.groupby("metric"))
    formats = (NumberFormat.of(part[column], part["high"] - part["low"]) for part in parts)
    return max(formats, key=lambda each: each.decimals)


def _judgement(row: Any, number_format: NumberFormat) -> list[Entry]:
    interval = number_format.interval(row.low, row.high, signed=True)
    low, high = metric_of(row.metric).bounds
    tone = {BETTER: BETTER, WORSE: WORSE, LEVELLED_DOWN: WORSE}.get(row.verdict, "")
    return [
        Entry(row.tested),
        Entry(number_format.number(row.difference, signed=True), interval),
        Entry("none" if row.detectable > high - low else number_format.number(row.detectable)),
        Entry(row.verdict, footnotes=list(row.flags), tone=tone),
    ]
