"""What the analysis of a study found: everything that its report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.fronts.front import Front
from analysis.measures.histograms import Histograms
from analysis.results.study_summary import StudySummary


@dataclass(frozen=True)
class Findings:
    """A `label` names a cell's final runs under one post-processing, or a reference model.

    Every table has its columns even when it has no rows. What is undefined is NaN.
    """

    study: StudySummary
    results: pd.DataFrame
    # A few plain sentences, and then what limits them.
    conclusion: Sequence[str]
    warnings: Sequence[str]
    # One for each data set, in the study's order.
    fronts: Sequence[Front]
    # The same for the search trials.
    search_fronts: Sequence[Front]
    # dataset, label, cell, postprocess, needs_group_labels, seeds, metric, value, low, high,
    # fair, fair_high, false_matches, false_non_matches.
    # Means over seeds with 95% intervals. `metric` is any result column that was measured, such
    # as `fpd`, `fmr/Asian` or `deployed_tmr`; some have no interval. `fair` is a fair system's
    # mean, and `fair_high` what it does better than 95% of the time.
    estimates: pd.DataFrame
    # dataset, label, baseline, metric, value, baseline_value, difference, low, high, detectable,
    # verdict, seeds, comparisons, flags, cell, postprocess, below_floor, family, tested.
    # A row for each objective and for each group's two error rates: see `judge.Judgement`. The
    # interval is corrected for the `comparisons` in its `family`. `flags` is a list of sentences.
    comparisons: pd.DataFrame
    # dataset, factor, level, reference, metric, difference, low, high, detectable, verdict, cells,
    # flags, tested.
    # The mean change from an ablated factor's first level, over `cells` matched pairs of cells.
    effects: pd.DataFrame
    # cell, metric, setting, importance, trials, explained. On validation; a cell's add up to 1.
    # `explained` is the share of variance that the settings predict in held-out trials.
    importances: pd.DataFrame
    # By data set and label, pooled over seeds, with the mean threshold.
    histograms: Mapping[tuple[str, str], tuple[Histograms, float]]
    # The evidence files that are missing or damaged.
    unreadable: Sequence[str] = ()
