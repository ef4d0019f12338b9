"""A paper's main table: a row for each method, with its verdicts as marks."""

from collections.abc import Iterator

import pandas as pd

from analysis.errors import name_some
from analysis.measures.metrics import METRICS, group_column, metric_of
from analysis.report.style import metric_name, scale_of, titled
from analysis.report.tables.number_format import UNDEFINED, NumberFormat
from analysis.report.tables.table import Column, Entry, Table
from analysis.report.view import View
from analysis.results.cell_names import display_name
from analysis.results.columns import RAW, row_label
from analysis.verdicts.comparisons import DECLARED, is_testable
from analysis.verdicts.flags import NEEDS_GROUP_LABELS
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, UNTESTED, WORSE

_MARKS = {BETTER: "*", WORSE: "‡", LEVELLED_DOWN: "!"}
_MEANINGS = {BETTER: BETTER, WORSE: WORSE, LEVELLED_DOWN: "more even, but harms a group"}
_BELOW_FLOOR = "§"


def main_table(view: View) -> Table | None:
    study = view.findings.study
    # Digits come from all of the study's models, so that choosing rows changes no number.
    estimates, standings = (
        table[table["dataset"] == view.name]
        for table in (view.findings.estimates.dropna(subset="value"), view.findings.standings)
    )
    if not (labels := _labels(view)):
        return None
    groups = study.datasets[view.name].groups if view.name in study.datasets else []
    blocks = {name: [name] for name in dict.fromkeys(["tmr", "fpd", "fnd", *study.objectives])}
    blocks |= {rate: [group_column(rate, group) for group in groups] for rate in ("fmr", "fnmr")}
    values = estimates.set_index(["label", "metric"])["value"].to_dict()
    # A group's own rate is better or worse. Levelling down is said once, of the measure it buys.
    is_said = (standings["verdict"] == LEVELLED_DOWN) & standings["metric"].str.contains("/")
    verdicts = standings[~is_said].set_index(["label", "metric"])["verdict"].to_dict()
    margins = standings["margin"].fillna((standings["high"] - standings["low"]) / 2)
    is_usual = is_testable(standings) & (standings["postprocess"] == RAW)
    typical = margins[is_usual].groupby(standings["metric"]).median().dropna()
    below = set(view.front.points.loc[view.front.points["below_floor"], "label"])
    below |= set(standings.loc[standings["below_floor"].isin([True]), "label"])
    columns = [Column("Method", "text")]
    firsts = [Entry(view.model_name(n, short=True) + _BELOW_FLOOR * (n in below)) for n in labels]
    matched = _matched_rows(view, labels, standings)
    firsts += [Entry(name) for name in matched]
    entries = [[*firsts, Entry("Typical interval of a difference")]]
    if matched:
        trained = estimates[~estimates["cell"].isin(view.findings.references)]
        by_label = trained.set_index("label")["seeds"].to_dict()
        counts = [*map(by_label.get, labels), *(own["seeds"].iloc[0] for own in matched.values())]
        columns.append(Column("Seeds"))
        entries.append([Entry(f"{count or ''}") for count in (*counts, None)])
    for block, names in blocks.items():
        names = [name for name in names if name in set(estimates["metric"])]
        form, scale = _format(estimates, standings, names), scale_of(block)
        for name in names:
            title, group = titled(block), name.partition("/")[2]
            columns.append(Column(group, span=title) if group else Column(title))
            keys = [(label, name) for label in labels]
            entries.append([_entry(form, values.get(k), scale, verdicts.get(k, "")) for k in keys])
            entries[-1] += [_entry(form, m["value"].get(name), scale, "") for m in matched.values()]
            last = f"±{form.number(scale * typical[name])}" if name in typical else ""
            entries[-1].append(Entry(last))
    shown = [name for names in blocks.values() for name in names]
    rows = estimates[estimates["label"].isin(labels) & estimates["metric"].isin(shown)]
    judged = standings[standings["label"].isin(labels) & standings["metric"].isin(shown)]
    kept = ["label", "metric", "baseline", "verdict", "family"]
    caption = f"Accuracy and fairness {view.where}, with one threshold for all groups."
    if seeds := view.seeds_of(rows):
        fixed = sorted(view.findings.references & set(rows["cell"]))
        caption += (
            f" Means over {seeds}{f', but one model for {name_some(fixed)}' if fixed else ''}."
        )
    if "fpd" in set(rows["metric"]):
        caption += (
            " FPD and FND are 0 when the groups' FMRs and FNMRs are equal (ISO/IEC 19795-10)."
        )
    notes = [*_verdict_notes(view, judged, rows), *_other_claims(view, labels, judged)]
    notes += ["A mark compares two rows that have the same seeds."] if matched else []
    notes += [f"{_BELOW_FLOOR} Below the accuracy floor."] if below & set(labels) else []
    return Table(
        f"main-{view.slug}",
        caption,
        columns,
        list(zip(*entries, strict=True))[: len(firsts) + bool(len(typical))],
        rows.merge(judged[kept], on=kept[:2], how="left"),
        [" ".join([*notes, *view.notes(labels)])],
        is_compact=True,
    )


def _labels(view: View) -> list[str]:
    """Each cell's pick. Post-processing is shown on the baseline, and wherever it is claimed."""
    known = view.estimates.drop_duplicates("label")
    if view.chosen is not None:
        wanted = (row_label(cell, postprocess or RAW) for cell, postprocess in view.chosen)
        return [label for label in dict.fromkeys(wanted) if label in set(known["label"])]
    claims = _claims(view)
    claimed = {*claims["label"], *claims["baseline"]}
    baselines = set(view.findings.study.baselines.values())
    first = baselines & view.findings.references
    return [
        row.label
        for row in sorted(
            known.itertuples(), key=lambda r: (r.postprocess != RAW, r.cell not in first)
        )
        if row.label == row_label(row.cell, row.postprocess)
        and (row.postprocess == RAW or row.cell in baselines or row.label in claimed)
    ]


def _matched_rows(
    view: View, labels: list[str], standings: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """By row name: a model once more, on only the seeds that it shares with another row."""
    pairs = {frozenset(pair) for pair in standings[["label", "baseline"]].to_numpy()}
    matched = view.findings.matched.dropna(subset="value")
    matched = matched[matched["dataset"] == view.name].set_index("metric")
    found: dict[str, pd.DataFrame] = {}
    for pair, own in matched.groupby(["label", "beside"], sort=False):
        is_new = not any(own["value"].equals(each["value"]) for each in found.values())
        if frozenset(pair) in pairs and {*pair} <= {*labels} and is_new:
            ours, theirs = (view.model_name(str(label), short=True) for label in pair)
            found[f"{ours}, on the seeds of {theirs}"] = own
    return found


def _format(estimates: pd.DataFrame, standings: pd.DataFrame, names: list[str]) -> NumberFormat:
    """Rows are read against each other, so paired intervals set the digits if there are any."""
    own, paired = (table[table["metric"].isin(names)] for table in (estimates, standings))
    # Near 100%, it is the errors that need the digits.
    values = own.loc[own["postprocess"] == RAW, "value"].map(lambda v: min(v, abs(1 - v)))
    ends, scale = paired if paired["low"].notna().any() else own, scale_of("".join(names[:1]))
    return NumberFormat.of(scale * values, scale * (ends["high"] - ends["low"]) / 2, digits=1)


def _entry(form: NumberFormat, value: float | None, scale: int, verdict: str) -> Entry:
    text = UNDEFINED if value is None else form.number(scale * value)
    return Entry(text, mark=_MARKS.get(verdict, ""), tone=BETTER * (verdict == BETTER))


def _verdict_notes(view: View, judged: pd.DataFrame, rows: pd.DataFrame) -> Iterator[str]:
    judged = judged[judged["verdict"] != UNTESTED]
    if judged.empty:
        seeds = " and two seeds" if view.findings.study.cells else ""
        yield f"No difference was tested, which takes a baseline{seeds}."
        return
    rivals = [display_name(view.findings.study, name) for name in judged["baseline"].unique()]
    marks = [
        f"{_MARKS[v]} {words}" for v, words in _MEANINGS.items() if v in set(judged["verdict"])
    ]
    rival = rivals[0] if len(rivals) == 1 else "each row's baseline"
    marks.append("unmarked, no clear difference")
    yield (
        f"Against {rival}: {'; '.join(marks)} (paired tests over "
        f"{view.findings.tested_over(view.name)}, at 5% after correction for multiple comparisons)."
    )
    yield from view.pooling_notes
    gains = judged[(judged["verdict"] == BETTER) & judged["metric"].isin(list(METRICS))]
    flags = gains.explode("flags").groupby("flags")["label"].unique()
    for flag, labels in flags.drop(NEEDS_GROUP_LABELS, errors="ignore").items():
        yield f"{name_some([view.model_name(name, short=True) for name in labels], 3)}: {flag}"
    if harmed := list(_harmed(view, judged[judged["verdict"] == LEVELLED_DOWN])):
        yield f"Recognised worse, beyond the cost of a lower FMR: {'; '.join(harmed)}."
    if len(rivals) > 1:
        for name, own in judged.groupby("baseline", sort=False):
            names = [display_name(view.findings.study, n) for n in (name, *own["label"].unique())]
            yield f"{names[0]} is the baseline of {', '.join(names[1:])}."
    untested = [metric_name(n) for n in {*rows["metric"]} - {*judged["metric"]} if n in METRICS]
    others = {*judged["label"], *judged["baseline"], *view.findings.study.baselines.values()}
    untested += [view.model_name(n, short=True) for n in {*rows["label"]} - others]
    if untested:
        yield f"Not tested: {', '.join(sorted(untested))}."


def _harmed(view: View, rows: pd.DataFrame) -> Iterator[str]:
    """The sentence on a harmed group starts with its name."""
    for label, flags in rows.groupby("label", sort=False)["flags"].sum().items():
        groups = view.findings.study.datasets[view.name].groups
        if names := [g for g in groups if any(flag.startswith(f"{g} is re") for flag in flags)]:
            yield f"{', '.join(names)} by {view.model_name(label, short=True)}"


def _claims(view: View) -> pd.DataFrame:
    rows = view.rows_of(view.findings.comparisons)
    return rows[rows["family"] == DECLARED]


def _other_claims(view: View, labels: list[str], judged: pd.DataFrame) -> Iterator[str]:
    """Claims against something other than the baseline have no place for a mark."""
    marked = set(zip(judged["label"], judged["baseline"], strict=True))
    for row in _claims(view).itertuples():
        if row.label in labels and (row.label, row.baseline) not in marked:
            ours, theirs = (view.model_name(n, short=True) for n in (row.label, row.baseline))
            yield f"{ours} against {theirs}: {row.verdict} in {metric_of(row.metric).short}."
            yield from (flag for flag in row.flags if flag != NEEDS_GROUP_LABELS)
