"""A study's findings on one data set."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from analysis.fronts.front import SYNTHETIC_NOTE, Front
from analysis.measures.metrics import format_rate
from analysis.report.pareto.points import figure_points
from analysis.report.style import DAGGER_NOTE, with_dagger
from analysis.results.cell_names import Chosen, display_name, is_chosen
from analysis.results.columns import RAW, VALIDATION
from analysis.results.seed_count import seed_count
from analysis.verdicts.findings import Findings

_MAX_CURVES = 6


@dataclass(frozen=True)
class View:
    """The findings for one data set. Every table and figure about that set is made from it."""

    findings: Findings
    front: Front
    slug: str
    """The data set's name in a form that can be part of a file name."""
    is_secondary: bool
    """True for validation in a study with test results. The page folds it and omits its plots."""
    chosen: Chosen | None = None
    """The models to show, if not all. They were analysed with all the others."""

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
        if rate is None:
            return f"on {self.name}"
        # A set that is scored at a further FMR has that in its name.
        return f"on {self.name.removesuffix(f' at {format_rate(rate)}')} at FMR {format_rate(rate)}"

    @cached_property
    def estimates(self) -> pd.DataFrame:
        return self.rows_of(self.findings.estimates)

    @cached_property
    def _needing_labels(self) -> set[str]:
        return set(self.estimates.loc[self.estimates["needs_group_labels"].isin([True]), "label"])

    def rows_of(self, table: pd.DataFrame) -> pd.DataFrame:
        rows = table[table["dataset"] == self.name]
        return rows[is_chosen(rows, self.chosen)] if "cell" in rows else rows

    def seeds_of(self, rows: pd.DataFrame) -> str:
        """Such as "3 to 5 seeds", for some estimates. It is empty if they are all of references."""
        counts = rows.loc[~rows["cell"].isin(self.findings.references), "seeds"]
        return seed_count(counts) if len(counts) else ""

    def shows(self, cell: str) -> bool:
        return self.chosen is None or any(name == cell for name, _ in self.chosen)

    @cached_property
    def _raw_labels(self) -> list[str]:
        rows = figure_points(self.front, self.findings, self.chosen)
        return list(rows.loc[rows["postprocess"] == RAW, "first_label"])

    @property
    def leading(self) -> list[str]:
        """The few models that one panel has room for: baselines, claims, and the front."""
        return self._raw_labels[:_MAX_CURVES]

    @property
    def leading_notes(self) -> list[str]:
        count = len(self._raw_labels)
        return [f"{_MAX_CURVES} of the {count} models are drawn."] if count > _MAX_CURVES else []

    @property
    def pooling_notes(self) -> list[str]:
        """For a table of verdicts, since these can rest on cells that it does not show."""
        study = self.findings.study
        trained = [cell for cell in study.cells.values() if cell.baseline in study.cells]
        note = "A test between two trained methods borrows the seed variance of the study's others."
        return [note] if len(trained) > 2 and len(study.seeds) > 1 else []

    def model_name(self, label: str, *, short: bool = False) -> str:
        name = display_name(self.findings.study, label) if short else label
        return with_dagger(name, label in self._needing_labels)

    def notes(self, labels: Iterable[str] = ()) -> list[str]:
        """The caveats that a table or figure of these models must carry when it is copied."""
        notes = [] if self._needing_labels.isdisjoint(labels) else [DAGGER_NOTE]
        is_searched = any(cell.search_trials for cell in self.findings.study.cells.values())
        if self.name == VALIDATION and is_searched:
            notes.append("Validation chose the configurations, which flatters them.")
        notes += ["The study is unfinished."] if self.findings.study.runs_left else []
        return [*notes, SYNTHETIC_NOTE] if self.is_synthetic else notes


def make_views(findings: Findings, chosen: Chosen | None = None) -> list[View]:
    """A view for each data set, in the order of `findings.datasets`."""
    fronts = {front.dataset: front for front in findings.fronts}
    views: list[View] = []
    for name in findings.datasets:
        slug = slug_of(name)
        while slug in [view.slug for view in views]:
            slug += f"-{len(views) + 1}"
        is_secondary = name == VALIDATION and any(len(view.front.points) for view in views)
        views.append(View(findings, fronts[name], slug, is_secondary, chosen))
    return views


def slug_of(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", plain.lower()))[:40] or "data"
