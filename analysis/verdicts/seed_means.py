"""Each method's measures as means over its seeds, with intervals and fair levels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from analysis.measures.histograms import BINS, Histograms
from analysis.measures.metrics import OWN_TMR, bounds_of, group_column
from analysis.verdicts.final_runs import FinalRuns, Finals, shared_seeds
from analysis.verdicts.paired_test import mean_interval

_COLUMNS = (
    *("dataset", "label", "cell", "postprocess", "needs_group_labels", "seeds", "metric"),
    *("value", "low", "high", "fair", "fair_high", "false_matches", "false_non_matches"),
)
_UNKNOWN = (np.nan, np.nan)


def estimates_table(finals: Finals) -> pd.DataFrame:
    return pd.DataFrame([row for runs in finals.values() for row in _rows(runs)], columns=_COLUMNS)


def matched_table(finals: Finals, comparisons: pd.DataFrame) -> pd.DataFrame:
    """The estimates of each side of a comparison that has seeds which the other side lacks.

    They are over the seeds that both have. `beside` names the other side.
    """
    by_label = {(runs.dataset, runs.label): runs for runs in finals.values()}
    pairs = comparisons[["dataset", "label", "baseline"]].to_numpy()
    rows = []
    for dataset, *labels in dict.fromkeys((name, *sorted(sides)) for name, *sides in pairs):
        sides = [by_label[dataset, label] for label in labels]
        seeds = shared_seeds(sides)
        for runs, other in (sides, sides[::-1]):
            if 0 < len(seeds) < len(runs.by_seed):
                matched = replace(runs, by_seed={seed: runs.by_seed[seed] for seed in seeds})
                rows += [(*row, other.label) for row in _rows(matched)]
    return pd.DataFrame(rows, columns=[*_COLUMNS, "beside"])


def _rows(runs: FinalRuns) -> Iterator[tuple[Any, ...]]:
    assessments = runs.by_seed.values()
    who = runs.dataset, runs.label, runs.cell, runs.postprocess, runs.needs_group_labels
    counts = [runs.values(name).mean() for name in ("false_matches", "false_non_matches")]
    own_tmrs = (group_column(OWN_TMR, group) for group in runs.first.groups)
    for column in [*runs.first.measures, *(name for name in own_tmrs if name in runs.first.values)]:
        values = runs.values(column)
        ends = np.array([each.intervals.get(column, _UNKNOWN) for each in assessments])
        fair = np.mean([each.fair_levels.get(column, _UNKNOWN) for each in assessments], axis=0)
        interval = mean_interval(values, ends, bounds_of(column))
        yield (*who, len(values), column, values.mean(), *interval, *fair, *counts)


def pooled_histograms(runs: FinalRuns) -> tuple[Histograms, float]:
    """All the seeds' scores, and their mean threshold.

    Each seed's scores are shifted until its own threshold lies there, so that the pooled rates at
    the threshold are the seeds' mean rates. Unshifted, they would show too many false matches.
    """
    each = [assessment.histograms for assessment in runs.by_seed.values()]
    thresholds = runs.values("threshold")
    threshold = float(thresholds.mean())
    shifts = threshold - thresholds if np.isfinite(threshold) else np.zeros(len(each))
    # A post-processor's range depends on the model.
    span = min(h.score_range[0] for h in each), max(h.score_range[1] for h in each)
    impostor, mated = np.zeros((2, *each[0].impostor.shape), np.int64)
    for histograms, shift in zip(each, shifts, strict=True):
        centres = (histograms.edges[1:] + histograms.edges[:-1]) / 2 + shift
        bins = ((centres - span[0]) * BINS / (span[1] - span[0])).clip(0, BINS - 1).astype(np.intp)
        np.add.at(impostor.T, bins, histograms.impostor.T)
        np.add.at(mated.T, bins, histograms.mated.T)
    pooled = replace(each[0], score_range=span, impostor=impostor, mated=mated)
    return pooled, threshold
