"""What the analysis of a study found: everything that its report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from analysis.fronts.front import Front, study_fronts
from analysis.fronts.search_front import search_fronts
from analysis.measures.histograms import Histograms
from analysis.measures.metrics import METRICS
from analysis.results.columns import REFERENCE, VALIDATION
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
    # verdict, seeds, comparisons, flags, cell, postprocess, below_floor, family, tested, fixed.
    # A row for each objective and for each group's two error rates: see `judge.Judgement`. The
    # interval is corrected for the `comparisons` in its `family`. `flags` is a list of sentences.
    # `fixed` marks two references, which have no seeds and are compared over identities alone.
    comparisons: pd.DataFrame
    # The comparisons of each model with its own baseline, with the `margin` that figures draw.
    standings: pd.DataFrame
    # As `estimates`, where the two sides of a comparison have unequal seeds: a side's means over
    # only those that it shares with the label in `beside`.
    matched: pd.DataFrame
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

    @property
    def datasets(self) -> list[str]:
        """Those with results first: the claims' data set, the other test sets, and validation."""
        claimed = [claim.dataset for claim in self.study.declared[:1]]
        fronts = sorted(
            self.fronts,
            key=lambda f: (f.points.empty, f.dataset not in claimed, f.dataset == VALIDATION),
        )
        return [front.dataset for front in fronts]

    @property
    def references(self) -> set[str]:
        return set(self.results.loc[self.results["role"] == REFERENCE, "cell"])

    def means_beside(self, dataset: str, label: str, other: str) -> pd.Series:
        """By metric, a model's means over the seeds on which it is compared with the other."""
        tables = self.matched[self.matched["beside"] == other], self.estimates
        matched, whole = (t[(t["dataset"] == dataset) & (t["label"] == label)] for t in tables)
        return (matched if len(matched) else whole).set_index("metric")["value"].dropna()

    def tested_over(self, dataset: str) -> str:
        """The sources of chance that the verdicts on this data set allow for, in words."""
        known = self.study.datasets.get(dataset)
        units = "pairs" if known and known.identities is None else "identities"
        return f"seeds and {units}" if self.study.cells else units

    @property
    def axis_pairs(self) -> list[list[str]]:
        """Each other objective as x, the claims' first, against a measure of accuracy as y."""
        names = self.study.objectives
        y = min(names, key=lambda name: METRICS[name].needs_groups)
        claimed = [claim.metric for claim in self.study.declared[:1]]
        return [[x, y] for x in sorted(names, key=lambda n: n not in claimed) if x != y] or [[y]]

    def front_in(self, names: Sequence[str], dataset: str, *, of_search: bool = False) -> Front:
        """The front in these measures alone, which is what a figure of them shows."""
        if set(names) != set(self.study.objectives):
            return (search_fronts if of_search else study_fronts)(self.results, names, [dataset])[0]
        fronts = self.search_fronts if of_search else self.fronts
        front = next(front for front in fronts if front.dataset == dataset)
        return replace(front, objectives={name: front.objectives[name] for name in names})
