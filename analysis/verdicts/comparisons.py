"""Each method against its baseline: a verdict, and what could make it misleading."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from analysis.errors import name_some
from analysis.measures.metrics import METRICS, group_column
from analysis.results.columns import RAW, VALIDATION
from analysis.results.study_summary import CellSummary, StudySummary
from analysis.verdicts.final_runs import FinalRuns, Finals, shared_seeds
from analysis.verdicts.paired_test import paired_difference

_COLUMNS = (
    *("dataset", "label", "baseline", "metric", "value", "baseline_value", "difference", "low"),
    *("high", "detectable", "verdict", "seeds", "comparisons", "flags"),
    *("cell", "postprocess", "below_floor"),
)
# Settings that a method may bring along, and that alone can explain a difference.
_TRAINING = ("sampler", "augment", "batch_size", "weights", "pretrain", "imbalance")
_RATES_BEHIND = {
    "fpd": ("fmr",),
    "fnd": ("fnmr",),
    "accuracy_std": ("accuracy",),
    "ser": ("accuracy",),
}
BELOW_FLOOR = "It is below the TMR floor, and any poor model spreads its errors evenly."
# A gap closed from the wrong side if the worst group gained under this share of the best's loss.
_LEVELLING_SHARE = 1 / 3
# The data sets and labels of final runs that are too inaccurate for any front.
BelowFloor = Container[tuple[str, str]]
# By data set and baseline.
NoiseCurves = Mapping[tuple[str, str], pd.DataFrame]


def comparisons_table(
    study: StudySummary, finals: Finals, noise: NoiseCurves, below_floor: BelowFloor = ()
) -> pd.DataFrame:
    """All the test sets' verdicts are corrected together, and validation's apart."""
    wanted = []
    for runs in finals.values():
        cell = study.cells.get(runs.cell)
        baseline = finals.get((runs.dataset, cell.baseline or "", RAW)) if cell else None
        if baseline and (runs.config, runs.postprocess) != (baseline.config, RAW):
            wanted += [(runs, baseline, m) for m in study.objectives if _has(runs, m)]
    on_validation = sum(runs.dataset == VALIDATION for runs, _, _ in wanted)
    rows = []
    for runs, baseline, metric in wanted:
        assert baseline is not None
        count = on_validation if runs.dataset == VALIDATION else len(wanted) - on_validation
        row = _compare(runs, baseline, _peers(runs, baseline, finals, study), metric, count)
        flags = [
            *_thin_evidence(row, len(study.seeds)),
            *unequal_effort(study.cells[runs.cell], study.cells[baseline.cell]),
        ]
        row["below_floor"] = (runs.dataset, runs.label) in below_floor
        gained = row["difference"] * (1 if METRICS[metric].higher_is_better else -1) > 0
        if gained and METRICS[metric].needs_groups:
            flags += [BELOW_FLOOR] if row["below_floor"] else []
            flags += _levelled_down(runs, baseline, metric)
            flags += _within_noise(runs, metric, noise.get((runs.dataset, baseline.cell)))
        if runs.needs_group_labels:
            flags.append("It needs group labels at test time.")
        rows.append(row | {"flags": flags})
    return pd.DataFrame(rows, columns=_COLUMNS)


def _has(runs: FinalRuns, metric: str) -> bool:
    """Whether the data set can give the metric at all."""
    return metric in runs.first.measures and (
        len(runs.first.groups) > 1 or not METRICS[metric].needs_groups
    )


def _peers(
    runs: FinalRuns, baseline: FinalRuns, finals: Finals, study: StudySummary
) -> list[FinalRuns]:
    """These two, and the other distinct methods with that baseline, scored as `runs` is."""
    if runs.config == baseline.config:
        return []
    seeds, peers = (
        set(shared_seeds([runs, baseline])),
        {baseline.config: baseline, runs.config: runs},
    )
    for name, cell in study.cells.items():
        other = finals.get((runs.dataset, name, runs.postprocess))
        if other and cell.baseline == baseline.cell and seeds <= other.by_seed.keys():
            peers.setdefault(other.config, other)
    return list(peers.values())


def _compare(
    runs: FinalRuns, baseline: FinalRuns, peers: list[FinalRuns], metric: str, count: int
) -> dict[str, Any]:
    seeds = shared_seeds([runs, baseline])
    ours, theirs = (each.values(metric, seeds) for each in (runs, baseline))
    found = paired_difference(
        ours - theirs,
        np.atleast_2d(runs.replicates(metric, seeds) - baseline.replicates(metric, seeds)),
        METRICS[metric],
        count,
        np.array([each.values(metric, seeds) for each in peers]) if peers else None,
    )
    names = {"dataset": runs.dataset, "label": runs.label, "baseline": baseline.label}
    means = {"value": ours.mean(), "baseline_value": theirs.mean()} if seeds else {}
    return {
        **names,
        "cell": runs.cell,
        "postprocess": runs.postprocess,
        "metric": metric,
        **means,
        **asdict(found),
        "seeds": len(seeds),
        "comparisons": count,
    }


def _thin_evidence(row: Mapping[str, Any], planned: int) -> Iterator[str]:
    if row["seeds"] < planned:
        yield f"Only {row['seeds']} of the {planned} seeds finished in both."
    if row["seeds"] == 1:
        yield "One seed gives no verdict: the interval leaves out the noise of training."
    if row["seeds"] and np.isnan(row["low"]):
        yield f"{METRICS[row['metric']].short} is undefined in some run or in most draws."


def unequal_effort(
    cell: CellSummary, baseline: CellSummary, other: str = "baseline"
) -> Iterator[str]:
    """Flags for unequal tuning or training. `other` is what the sentences call `baseline`."""
    if cell.search_trials != baseline.search_trials:
        yield (
            f"Unequal tuning: {cell.search_trials} search trials against the {other}'s "
            f"{baseline.search_trials}."
        )
    one_sided = sorted(set(cell.searched) ^ set(baseline.searched))
    # A setting that the other side lacks, such as K, could not have been searched there.
    if shared := [key for key in one_sided if "none" not in cell.differences.get(key, ("none",))]:
        yield f"Unequal tuning: {', '.join(shared)} was searched on one side only."
    if cell.total_epochs != baseline.total_epochs:
        yield (
            f"Unequal training: {cell.total_epochs} epochs against the {other}'s "
            f"{baseline.total_epochs}."
        )
    for family in _TRAINING:
        if keys := sorted(key for key in cell.differences if key.partition(".")[0] == family):
            theirs, ours = cell.differences[keys[0]]
            # With another component, its settings differ as a matter of course.
            rest = keys[1:] if keys[0] != family else []
            more = f" Also unequal: {name_some(rest, 3)}." if rest else ""
            yield f"Unequal training: {keys[0]} is {ours} against the {other}'s {theirs}.{more}"


def _levelled_down(runs: FinalRuns, baseline: FinalRuns, metric: str) -> Iterator[str]:
    """A flag if a gap closed mainly because the best-served group got worse."""
    if metric.startswith("worst_"):
        return
    groups, seeds = runs.first.groups, shared_seeds([runs, baseline])
    for kind in _RATES_BEHIND.get(metric, ("fmr", "fnmr")):
        sign = -1 if kind == "accuracy" else 1
        ours, theirs = (
            sign * np.array([each.values(group_column(kind, g), seeds).mean() for g in groups])
            for each in (runs, baseline)
        )
        if np.isnan(ours).all():
            continue
        best = int(np.nanargmin(theirs))
        loss, gain = ours[best] - theirs[best], np.nanmax(theirs) - np.nanmax(ours)
        if kind == "fmr":
            # In false matches, whose total is fixed: a small group's rate must rise a long way.
            worst = int(np.nanargmax(theirs))
            pairs = [runs.first.measures[group_column("impostors", g)] or 0 for g in groups]
            loss, gain = loss * pairs[best], gain * pairs[worst]
        if loss > 0 and gain < _LEVELLING_SHARE * loss:
            name = kind if kind == "accuracy" else kind.upper()
            yield (
                f"The {name} gap closed because the best group got worse: {groups[best]} went "
                f"from {abs(theirs[best]):.3g} to {abs(ours[best]):.3g}, and the worst from "
                f"{abs(np.nanmax(theirs)):.3g} to {abs(np.nanmax(ours)):.3g}."
            )


def _within_noise(runs: FinalRuns, metric: str, curve: pd.DataFrame | None) -> Iterator[str]:
    """A flag if adding noise to the baseline's scores is as fair at the same TMR."""
    tmr = runs.values("tmr").mean()
    if curve is None or metric not in curve or not tmr < curve["tmr"].iloc[0]:
        return
    curve = curve.sort_values("tmr")
    if tmr < curve["tmr"].iloc[0]:
        yield "It is less accurate than the baseline with the most noise added to its scores."
        return
    bought = float(np.interp(tmr, curve["tmr"], curve[metric]))
    if (runs.values(metric).mean() > bought) != METRICS[metric].higher_is_better:
        yield (
            f"Adding noise to the baseline's scores does as well: {METRICS[metric].short} "
            f"{bought:.3g} at the same TMR."
        )
