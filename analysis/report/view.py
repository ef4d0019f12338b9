"""A study's findings on one data set."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.fronts.front import SYNTHETIC_NOTE, Front
from analysis.measures.metrics import format_rate
from analysis.report.style import DAGGER_NOTE, with_dagger
from analysis.results.columns import VALIDATION
from analysis.verdicts.findings import Findings


@dataclass(frozen=True)
class View:
    """The findings for one data set. Every table and figure about that set is made from it."""

    findings: Findings
    front: Front
    slug: str
    """The data set's name in a form that can be part of a file name."""
    is_secondary: bool
    """True for validation in a study with test results. The page folds it and omits its plots."""

    @property
    def name(self) -> str:
        return self.front.dataset

    @property
    def is_synthetic(self) -> bool:
        points = self.front.points
        return bool(points["synthetic"].any()) if len(points) else self.findings.study.synthetic

    @property
    def where(self) -> str:
        """For a caption, such as "on rfw at FMR 1e-3"."""
        rate = self.front.target_fmr
        return f"on {self.name}" + ("" if rate is None else f" at FMR {format_rate(rate)}")

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return self.rows_of(self.findings.estimates)

    @cached_property
    def _needing_labels(self) -> set[str]:
        return set(self.estimates.loc[self.estimates["needs_group_labels"].isin([True]), "label"])

    def rows_of(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["dataset"] == self.name]

    def model_name(self, label: str) -> str:
        return with_dagger(label, label in self._needing_labels)

    def notes(self, labels: Iterable[str] = ()) -> list[str]:
        """The caveats that a table or figure of these models must carry when it is copied."""
        notes = [] if self._needing_labels.isdisjoint(labels) else [DAGGER_NOTE]
        is_searched = any(cell.search_trials for cell in self.findings.study.cells.values())
        if self.name == VALIDATION and is_searched:
            notes.append("Validation chose the configurations, which flatters them.")
        return [*notes, SYNTHETIC_NOTE] if self.is_synthetic else notes


def make_views(findings: Findings) -> list[View]:
    """A view for each data set, with the test sets before validation."""
    fronts = sorted(findings.fronts, key=lambda front: front.dataset == VALIDATION)
    has_tests = any(front.dataset != VALIDATION and len(front.points) for front in fronts)
    views: list[View] = []
    for front in fronts:
        plain = unicodedata.normalize("NFKD", front.dataset).encode("ascii", "ignore").decode()
        slug = "-".join(re.findall(r"[a-z0-9]+", plain.lower()))[:40] or "data"
        while slug in [view.slug for view in views]:
            slug += f"-{len(views) + 1}"
        views.append(View(findings, front, slug, has_tests and front.dataset == VALIDATION))
    return views
