"""The tables of what each model measured on a data set."""

from collections.abc import Callable, Collection

import pandas as pd

from analysis.measures.metrics import (
    DEPLOYED,
    DEPLOYED_MEASURES,
    METRICS,
    OTHER_FMRS,
    OWN_TMR,
    PEOPLE,
    group_column,
)
from analysis.report.style import metric_name
from analysis.report.tables.number_format import UNDEFINED, NumberFormat, count
from analysis.report.tables.table import Column, Entry, Table
from analysis.report.view import View
from analysis.results.seed_count import seed_count

_COUNTS = {"false_matches": "False matches", "false_non_matches": "False non-matches"}
_COMBINED = ("garbe", "fdr", "inequity", "werm")
_OF_GROUPS = ("fmr", "false_matches", "fnmr", "false_non_matches", OWN_TMR, "accuracy")
_GROUP_TITLES = {"accuracy": "Accuracy (older)", OWN_TMR: "TMR at its own threshold"}
_FAIR = (
    "Fair: the mean for a system that treats all groups alike, on these identities; "
    "in parentheses, what such a system does better than 95% of the time."
)
_BY_PERSON = (
    "By person: the same measure with people weighted equally, at the same threshold. It is shown "
    "where it differs."
)
_OLDER = "Older measures use a threshold for each group, which no deployed system has."


def measure_tables(view: View) -> dict[str, Table]:
    """By kind, those that have something to show."""
    current = [name for name, metric in METRICS.items() if not metric.older]
    main = [name for name in current if name not in (*OTHER_FMRS, *_COMBINED)]
    shared = f"{view.where}, with one threshold for all groups"
    kinds: dict[str, tuple[str, Collection[str]]] = {
        "accuracy": (f"Accuracy {view.where}", [m for m in main if not METRICS[m].needs_groups]),
        "fairness": (f"Fairness {shared}", [m for m in main if METRICS[m].needs_groups]),
        "combined": (f"Fairness over both kinds of error {shared}", _COMBINED),
        "operating-points": (f"TMR at other FMRs on {view.name}", OTHER_FMRS),
        "deployed": (
            f"Rates on {view.name} at the threshold fixed on validation for the study's first FMR",
            DEPLOYED_MEASURES,
        ),
        "older": (f"The older measures on {view.name}", [m for m in METRICS if m not in current]),
    }
    tables = {kind: _by_model(view, kind, *parts) for kind, parts in kinds.items()}
    tables["groups"] = _by_group(view)
    return {kind: table for kind, table in tables.items() if table}


def _means(view: View, rows: pd.DataFrame) -> str:
    seeds = view.seeds_of(rows)
    return f"{f'Means over {seeds}, with' if seeds else 'With'} 95% intervals in brackets."


def _title(metric: str) -> str:
    name = metric.removeprefix(DEPLOYED)
    arrow = "" if name not in METRICS else "\xa0↑" if METRICS[name].higher_is_better else "\xa0↓"
    return _COUNTS.get(name) or metric_name(name) + arrow


def _by_person(view: View, rows: pd.DataFrame) -> pd.DataFrame:
    """The people-weighted forms of these estimates, for the measures in which they differ."""
    keys = ["label", "metric"]
    plain = rows[[*keys, "value"]].assign(metric=PEOPLE + rows["metric"])
    both = view.estimates.dropna(subset="value").merge(plain, on=keys, suffixes=("", "_plain"))
    differing = both.loc[(both["value"] - both["value_plain"]).abs() > 1e-12, "metric"]
    return both.loc[both["metric"].isin(differing), rows.columns]


def _entries(rows: pd.DataFrame, by_person: pd.DataFrame) -> Callable[[str, str], Entry]:
    """Looks up a label's entry for a metric. The rows are those of one column."""
    weighted = {(row.label, row.metric): row for row in by_person.itertuples()}
    number_format = NumberFormat.of(rows["value"], rows["high"] - rows["low"])
    entries = {}
    for row in rows.itertuples():
        details = number_format.interval(row.low, row.high)
        if pd.notna(row.fair):
            details.append(
                f"fair {number_format.number(row.fair)} ({number_format.number(row.fair_high)})"
            )
        if other := weighted.get((row.label, PEOPLE + row.metric)):
            details.append(f"by person {number_format.number(other.value)}")
            details += number_format.interval(other.low, other.high)
        is_count = row.metric.partition("/")[0] in _COUNTS
        entry = (
            Entry(count(row.value)) if is_count else Entry(number_format.number(row.value), details)
        )
        entries[row.label, row.metric] = entry
    return lambda label, metric: entries.get((label, metric), Entry(UNDEFINED))


def _by_model(view: View, kind: str, caption: str, metrics: Collection[str]) -> Table | None:
    counts = _COUNTS if kind in ("accuracy", "fairness", "combined") else {}
    rows = view.estimates[view.estimates["metric"].isin(metrics)]
    measured = set(rows.loc[rows["value"].notna(), "metric"])
    by_person = _by_person(view, rows)
    columns = {m: _entries(rows[rows["metric"] == m], by_person) for m in metrics if m in measured}
    if not columns:
        return None
    body = []
    for model in rows.drop_duplicates("label").itertuples():
        basis = "reference" if model.cell in view.findings.references else seed_count([model.seeds])
        seeds = [basis] if rows["seeds"].nunique() > 1 else []
        row = [Entry(view.model_name(model.label), seeds)]
        row += [entry(model.label, metric) for metric, entry in columns.items()]
        body.append(row + [Entry(count(getattr(model, name))) for name in counts])
    titles = [*map(_title, columns), *counts.values()]
    fair = [_FAIR] if rows["fair"].notna().any() else []
    older = [f"{_OLDER} STD is the population standard deviation."] if kind == "older" else []
    return Table(
        f"{kind}-{view.slug}",
        f"{caption}. {_means(view, rows)}",
        [Column("Model", "text"), *map(Column, titles)],
        body,
        pd.concat([rows, by_person]),
        [*fair, *([_BY_PERSON] if len(by_person) else []), *older, *view.notes(rows["label"])],
    )


def _by_group(view: View) -> Table | None:
    rows = view.estimates[view.estimates["metric"].str.contains("/", regex=False)]
    if rows.empty:
        return None
    parts, by_person = rows["metric"].str.partition("/"), _by_person(view, rows)
    columns = {
        measure: _entries(rows[parts[0] == measure], by_person)
        for measure in _OF_GROUPS
        if rows.loc[parts[0] == measure, "value"].notna().any()
    }
    body = [
        [Entry(view.model_name(label)), Entry(group)]
        + [entry(label, group_column(measure, group)) for measure, entry in columns.items()]
        for label in rows["label"].unique()
        for group in parts[2].unique()
    ]
    titles = [_GROUP_TITLES.get(name) or _title(name) for name in columns]
    older = [_OLDER] if "accuracy" in columns else []
    return Table(
        f"groups-{view.slug}",
        f"Each group's errors {view.where}, with one threshold for all. {_means(view, rows)}",
        [Column("Model", "text"), Column("Group", "text"), *map(Column, titles)],
        body,
        rows,
        [*([_BY_PERSON] if len(by_person) else []), *older, *view.notes(rows["label"])],
    )
