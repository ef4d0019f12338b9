"""A study's findings on one data set."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.fronts.front import SYNTHETIC_NOTE, Front
from analysis.measures.metrics import format_rate
from analysis.report.style import DAGGER, DAGGER_NOTE
from analysis.results.columns import VALIDATION
from analysis.verdicts.findings import Findings


@dataclass(frozen=True)
class View:
    findings: Findings
    front: Front
    # The data set's name as part of a file's.
    slug: str
    # Whether it is validation, in a study whose test sets have more to say.
    is_secondary: bool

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
        return label + DAGGER * (label in self._needing_labels)

    def notes(self, labels: Iterable[str] = ()) -> list[str]:
        """What a table or a figure of these models must say wherever it is copied to."""
        notes = [] if self._needing_labels.isdisjoint(labels) else [DAGGER_NOTE]
        is_searched = any(cell.search_trials for cell in self.findings.study.cells.values())
        if self.name == VALIDATION and is_searched:
            notes.append("Validation chose the configurations, which flatters them.")
        return notes + [SYNTHETIC_NOTE] * self.is_synthetic


def make_views(findings: Findings) -> list[View]:
    """Test sets first."""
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
