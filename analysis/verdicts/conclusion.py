"""A study's answer in a few plain sentences."""

from collections.abc import Iterator

import pandas as pd

from analysis.errors import name_some
from analysis.fronts.front import SYNTHETIC_NOTE, Front
from analysis.measures.metrics import METRICS, Metric
from analysis.results.columns import RAW, VALIDATION
from analysis.results.study_summary import StudySummary
from analysis.verdicts.paired_test import BETTER, UNDECIDED, UNTESTED, WORSE

_MAX_VERDICTS = 5


def conclusion(study: StudySummary, comparisons: pd.DataFrame, front: Front) -> list[str]:
    sentences = [SYNTHETIC_NOTE] if study.synthetic else []
    if study.runs_left:
        sentences.append(f"The study is unfinished, with up to {study.runs_left} run(s) left.")
    if front.points.empty:
        return [*sentences, "No trial has finished, so there is nothing to conclude."]
    tested = comparisons[comparisons["dataset"] != VALIDATION]
    # Such as FPD, when no test set has groups.
    untested = comparisons[~comparisons["metric"].isin(tested["metric"])]
    sentences += _verdicts(tested)
    if len(untested) and (len(tested) or any(cell.search_trials for cell in study.cells.values())):
        names = " or ".join(METRICS[name].short for name in untested["metric"].unique())
        sentences.append(
            f"No test set measures {names}, so validation must. Any search chose its "
            "configurations there, which flatters the cells that searched most."
        )
    sentences += _verdicts(untested)
    if comparisons.empty:
        sentences.append(_why_no_verdict(study))
    finished = set(front.points.loc[front.points["role"] == "final", "cell"])
    if not study.runs_left and (lost := [name for name in study.cells if name not in finished]):
        sentences.append(f"No final run finished in {name_some(lost)}.")
    return [*dict.fromkeys(sentences), _front_sentence(front)]


def _why_no_verdict(study: StudySummary) -> str:
    if len(study.cells) == 1:
        return "The study has one cell, so nothing is compared."
    if not any(cell.baseline for cell in study.cells.values()):
        return "The study names no `baseline`, so there are no verdicts."
    return "No cell has final runs that differ from its baseline's, so there are no verdicts."


def _verdicts(comparisons: pd.DataFrame) -> Iterator[str]:
    if comparisons["seeds"].max() < 2:
        yield (
            "With one seed, no method can be told from its baseline: training alone could explain "
            "any difference. A verdict needs two finished `seeds`, and more find smaller gains."
        )
        return
    if unjudged := list(comparisons.loc[comparisons["verdict"] == UNTESTED, "label"].unique()):
        yield (
            f"Some verdicts are missing for {name_some(unjudged, 3)}: too few seeds finished, or "
            "a measure is undefined."
        )
    comparisons = comparisons[comparisons["verdict"] != UNTESTED]
    groups = [rows for _, rows in comparisons.groupby(["dataset", "label"], sort=False)]
    decided = [rows for rows in groups if (rows["verdict"] != UNDECIDED).any()]
    decided.sort(key=_rank)
    said = None
    for rows in decided[:_MAX_VERDICTS]:
        setting = f"On {rows['dataset'].iloc[0]}, against {rows['baseline'].iloc[0]}, "
        yield ("" if setting == said else setting) + _verdict_sentence(rows)
        said = setting
    if len(decided) > _MAX_VERDICTS:
        yield f"The comparison table has {len(decided) - _MAX_VERDICTS} more such result(s)."
    if len(decided) < len(groups):
        baselines = _either(comparisons["baseline"])
        sets = _either(comparisons["dataset"])
        subject = (
            "Nothing else" if decided else "No method with a verdict" if unjudged else "No method"
        )
        yield f"{subject} is distinguishable from {baselines} on {sets}."
    undecided = comparisons[comparisons["verdict"] == UNDECIDED]
    sizes = undecided.groupby(["dataset", "metric"], sort=False)["detectable"].median().dropna()
    if len(sizes):
        # The most telling data set, since a small one beside it takes nothing away.
        ranked = sizes.groupby("dataset").agg(["count", "sum"])
        dataset = ranked.sort_values(["count", "sum"], ascending=[False, True]).index[0]
        missed = " or ".join(_size(METRICS[name], size) for name, size in sizes[dataset].items())
        yield (
            f"Not distinguishable does not mean equal: with {comparisons['seeds'].max()} seeds on "
            f"{dataset}, a typical comparison could miss {missed}."
            + (" Five seeds or more would narrow that." if comparisons["seeds"].max() < 5 else "")
        )


def _rank(rows: pd.DataFrame) -> tuple[bool, ...]:
    """Sorts gains before trade-offs and losses, and models below the floor after the others.

    A post-processed method comes last, since it mostly repeats the post-processed baseline.
    """
    first = rows.iloc[0]
    repeats = first["postprocess"] != RAW and first["cell"] != first["baseline"]
    return repeats, (rows["verdict"] == WORSE).any(), first["below_floor"]


def _either(names: pd.Series) -> str:
    *others, last = names.unique()
    return f"{', '.join(others)} or {last}" if others else last


def _size(metric: Metric, detectable: float) -> str:
    if detectable >= metric.bounds[1]:
        return f"any difference in {metric.short}"
    return f"a difference in {metric.short} below {detectable:.2g}"


def _verdict_sentence(rows: pd.DataFrame) -> str:
    rows = rows.sort_values("verdict", key=lambda verdict: verdict == UNDECIDED, kind="stable")
    parts = [
        f"{row.verdict} in {METRICS[row.metric].short} ({row.value:#.3g} against "
        f"{row.baseline_value:#.3g})"
        for row in rows.itertuples()
    ]
    flags = dict.fromkeys(
        flag for own in rows.loc[rows["verdict"] == BETTER, "flags"] for flag in own
    )
    return " ".join([f"{rows['label'].iloc[0]} is {' and '.join(parts)}.", *flags])


def _front_sentence(front: Front) -> str:
    members = front.members
    if members.empty:
        return f"No configuration is on the front on {front.chosen_on}."
    sentence = (
        f"The front, chosen on {front.chosen_on}, has {len(members)} of the "
        f"{len(front.distinct)} configurations."
    )
    if members["front_chance"].isna().all():
        return sentence
    steadiest = members.loc[members["front_chance"].idxmax()]
    return (
        f"{sentence} Its most stable member is {steadiest['label']}, which stays on it in "
        f"{steadiest['front_chance']:.0%} of bootstrap resamples of identities"
        f"{' and seeds' if front.points['seeds'].max() > 1 else ''}."
    )
