"""Sentences beside a verdict that name another explanation for it. They never change it."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from analysis.errors import name_some
from analysis.measures.metrics import METRICS, metric_of
from analysis.results.columns import RAW
from analysis.results.study_summary import CellSummary, StudySummary
from analysis.verdicts.contrast import Contrast
from analysis.verdicts.final_runs import FinalRuns
from analysis.verdicts.judge import Judgement
from analysis.verdicts.paired_test import UNDECIDED, UNTESTED

# Settings that a method may bring along, and that alone can explain a difference.
_TRAINING = ("sampler", "augment", "batch_size", "weights", "pretrain", "imbalance")
# By data set and baseline.
NoiseCurves = Mapping[tuple[str, str], pd.DataFrame]
NEEDS_GROUP_LABELS = "It needs group labels at test time."
NO_EFFECT = "Every seed scores exactly as on the other side, so their difference did nothing."


def flags_of(
    study: StudySummary, contrast: Contrast, metric: str, judged: Judgement, noise: NoiseCurves
) -> Iterator[str]:
    (runs,), (other,), seeds = contrast.ours, contrast.theirs, len(contrast.seeds)
    planned = next((look for look in study.looks if look >= seeds), len(study.seeds))
    if seeds < planned and not contrast.is_fixed:
        where = "" if runs.is_fixed or other.is_fixed else " in both"
        yield f"Only {seeds} of the {planned} seeds finished{where}."
    if seeds == 1 and not contrast.is_fixed:
        yield "One seed gives no verdict: the interval leaves out the noise of training."
    if seeds and np.isnan(judged.low):
        yield f"{metric_of(metric).short} is undefined in some run or in most resamples."
    if (
        contrast.is_fixed
        and not runs.first.identified
        and judged.verdict not in (UNDECIDED, UNTESTED)
    ):
        yield "It was tested over pairs, not people, and so is less sure than it looks."
    if _score_alike(runs, other, contrast.seeds):
        yield NO_EFFECT
    yield from inequalities(study, runs, other)
    described = metric_of(metric)
    gained = (judged.value > judged.baseline_value) == described.higher_is_better
    if gained and described.needs_groups and other.postprocess == RAW:
        yield from _within_noise(runs, metric, noise.get((runs.dataset, other.cell)))
    if runs.needs_group_labels:
        yield NEEDS_GROUP_LABELS


def _score_alike(runs: FinalRuns, other: FinalRuns, seeds: list[int]) -> bool:
    """Whether two trained configurations have equal score histograms, as only equal models do."""
    if runs.config == other.config or runs.is_fixed or other.is_fixed or not seeds:
        return False
    pairs = ((runs.by_seed[seed].histograms, other.by_seed[seed].histograms) for seed in seeds)
    return all(
        np.array_equal(ours.impostor, theirs.impostor) and np.array_equal(ours.mated, theirs.mated)
        for ours, theirs in pairs
    )


def inequalities(study: StudySummary, runs: FinalRuns, other: FinalRuns) -> Iterator[str]:
    """Flags for two cells that were not tuned, trained or computed alike. A reference has none."""
    if runs.cell == other.cell or runs.is_fixed or other.is_fixed:
        return
    ours, theirs = study.cells[runs.cell], study.cells[other.cell]
    if ours.baseline == other.cell:
        yield from unequal_effort(ours, theirs)
    elif theirs.baseline == runs.cell:
        yield from unequal_effort(theirs, ours)
    else:
        differences = _differences_between(ours, theirs)
        yield from unequal_effort(
            ours.model_copy(update={"differences": differences}), theirs, "other"
        )
    if ours.hardware and theirs.hardware and ours.hardware != theirs.hardware:
        mine, others = (" and ".join(cell.hardware) for cell in (ours, theirs))
        yield f"Unequal workers, device or precision: {mine} against {others}."


def _differences_between(ours: CellSummary, theirs: CellSummary) -> dict[str, tuple[str, str]]:
    """From how each differs from a baseline that they share. Without one, nothing is known."""
    if ours.baseline != theirs.baseline:
        return {}
    found = {}
    for key, (shared, _) in (ours.differences | theirs.differences).items():
        mine, others = (cell.differences.get(key, (shared, shared))[1] for cell in (ours, theirs))
        if mine != others:
            found[key] = others, mine
    return found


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
