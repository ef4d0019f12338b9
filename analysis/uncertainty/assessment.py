"""One model on one data set: its measures, and how far they can be trusted."""

import io
import json
from dataclasses import dataclass, fields
from functools import cached_property
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np

from analysis.measures.band import band_measures, own_tmr
from analysis.measures.fairness import Array, accuracy_differentials, differentials, spreads
from analysis.measures.gaussian_tail import gaussian_fpd
from analysis.measures.histograms import Histograms
from analysis.measures.metrics import (
    BAND,
    GAUSSIAN_FPD,
    MAX_GEOMEAN,
    OWN_TMR,
    PEOPLE,
    UNCERTAINTY_MEASURES,
    Measures,
    group_column,
)
from analysis.measures.rates import Outcomes, measure, with_derived
from analysis.measures.scores import Scores
from analysis.uncertainty.cautions import NO_IDENTITIES, cautions
from analysis.uncertainty.intervals import Interval, fair_levels, intervals, max_geomean_interval
from analysis.uncertainty.resampling import DRAWS, Resampled, resample

# What reading missing or damaged evidence raises.
UNREADABLE = (FileNotFoundError, BadZipFile, ZlibError, EOFError, KeyError, ValueError)


@dataclass(frozen=True)
class Assessment:
    """One model's measures on one data set, with their uncertainty. It is stored as evidence.

    `deviations` are bootstrap deviations of each rate, from which verdicts are later built without
    the embeddings. `identified` is false where the data names nobody.
    """

    measures: Measures
    # By result column. The high end of a ratio can be infinite.
    intervals: dict[str, Interval]
    # By differential: a fair system's mean, and the level that it betters 95% of the time.
    fair_levels: dict[str, Interval]
    deviations: dict[str, Array]
    histograms: Histograms
    # The target; None where a threshold was given.
    fmr: float | None
    identified: bool
    skipped_draws: float

    @property
    def groups(self) -> tuple[str, ...]:
        return self.histograms.groups

    @cached_property
    def values(self) -> Measures:
        """`measures`, with the band's and the groups' TMRs at their own thresholds."""
        return self.measures | (band_measures(self.histograms, self.fmr) if self.fmr else {})

    @property
    def warnings(self) -> list[str]:
        return self.warnings_for("This data set")

    def warnings_for(self, name: str) -> list[str]:
        bootstrap = self.intervals.get("fpd"), self.deviations if self.identified else {}
        found = cautions(self.measures, self.groups, self.fmr, self.skipped_draws, *bootstrap)
        return [
            f"{name} {rest}" for rest in (*found, *([] if self.identified else [NO_IDENTITIES]))
        ]

    def result_columns(self) -> Measures:
        known = {f"{name}_fair": mean for name, (mean, _) in self.fair_levels.items()}
        for name, (low, high) in self.intervals.items():
            known |= {f"{name}_low": low, f"{name}_high": high}
        columns = self.values | {column: known.get(column) for column in UNCERTAINTY_MEASURES}
        if self.fmr and len(self.groups) > 1:
            columns[GAUSSIAN_FPD] = gaussian_fpd(self.histograms, self.fmr)
        return columns

    def samples(self, column: str) -> Array:
        """A measure's value, and then its replicates."""
        if column not in self._samples:
            value = np.array([self.values.get(column)], float)
            self._samples[column] = np.concatenate([value, self.replicates(column)])
        return self._samples[column]

    @cached_property
    def _samples(self) -> dict[str, Array]:
        return {}

    def replicates(self, column: str) -> Array:
        """Bootstrap replicates of a measure. Position i is the same resample for every model."""
        if (value := self.values.get(column)) is not None and column in self.deviations:
            both = np.concatenate([self.deviations[column], -self.deviations[column]])
            return (value + both).clip(0, 1)
        if "/" in column or value is None:
            return np.full(2 * DRAWS, np.nan)
        form = next(prefix for prefix in (BAND, PEOPLE, "") if column.startswith(prefix))
        fmr, fnmr, accuracy = map(self._of_groups, (f"{form}fmr", f"{form}fnmr", "accuracy"))
        derived = differentials(spreads(fmr), spreads(fnmr)) | accuracy_differentials(accuracy)
        return derived.get(column.removeprefix(form), np.full(2 * DRAWS, np.nan))

    def _of_groups(self, kind: str) -> Array:
        """Replicates of a rate as [replicate, group], for the groups that have it."""
        columns = [
            c for g in self.groups if self.values.get(c := group_column(kind, g)) is not None
        ]
        return np.array([self.replicates(column) for column in columns]).reshape(-1, 2 * DRAWS).T

    def to_bytes(self) -> bytes:
        """A NumPy archive without pickles."""
        arrays = ("deviations", "histograms")
        notes = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in arrays}
        notes |= {"groups": self.groups, "score_range": self.histograms.score_range}
        notes["columns"] = list(self.deviations)
        buffer = io.BytesIO()
        np.savez_compressed(
            buffer,
            notes=np.frombuffer(json.dumps(notes).encode(), np.uint8),
            deviations=np.array(list(self.deviations.values()), np.float32),
            histograms=np.stack([self.histograms.impostor, self.histograms.mated]),
        )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> "Assessment":
        with np.load(io.BytesIO(data)) as archive:
            notes = json.loads(archive["notes"].tobytes())
            deviations = archive["deviations"].astype(np.float64)
            shape = tuple(notes.pop("groups")), tuple(notes.pop("score_range"))
            notes["histograms"] = Histograms(*shape, *archive["histograms"])
        notes["deviations"] = dict(zip(notes.pop("columns"), deviations, strict=True))
        for name in ("intervals", "fair_levels"):
            notes[name] = {column: tuple(ends) for column, ends in notes[name].items()}
        stored = cls(**notes)
        if stored.fmr and f"{BAND}tmr" not in stored.deviations:
            stored.deviations.update(_deviations_from_operating_point(stored, stored.fmr))
        for own in (group_column(OWN_TMR, group) for group in stored.groups):
            if own in stored.deviations:
                # Evidence without the band's noise takes the operating point's, which is larger.
                stored.deviations.setdefault(BAND + own, stored.deviations[own])
        if MAX_GEOMEAN["fmr"] not in stored.measures:
            _add_max_geomeans(stored)
        return stored


def _add_max_geomeans(stored: Assessment) -> None:
    """For evidence from version 0.1.0. They follow from the groups' rates and their deviations."""
    measures, drawn = stored.measures, Resampled(stored.deviations, {}, stored.skipped_draws)
    measures.update(with_derived(measures))
    levels = fair_levels(measures, stored.groups, drawn, clustered=stored.identified)
    for rate, name in MAX_GEOMEAN.items():
        if name in levels:
            stored.fair_levels[name] = levels[name]
        ends = max_geomean_interval(rate, measures, stored.groups, drawn)
        if measures[name] is not None and not np.isnan(ends).any():
            stored.intervals[name] = ends


def _deviations_from_operating_point(stored: Assessment, fmr: float) -> dict[str, Array]:
    """For evidence from version 0.1.0, which resampled only the rates at the shared threshold.

    A band rate takes the relative noise of the rate at the operating point, which is larger than
    its own. A group's TMR at its own threshold moves with its FNMR, and along its DET curve by as
    much as its FMR moved.
    """
    known, values, found = stored.deviations, stored.values, {}
    false_matches, misses = stored.histograms.errors()
    for index, group in enumerate(stored.groups):
        fmr_column, fnmr_column = (group_column(kind, group) for kind in ("fmr", "fnmr"))
        if fmr_column not in known or fnmr_column not in known:
            continue
        # An FMR that is zero or nearly so has too few errors to show its own noise.
        relative = known[fmr_column] / max(values[fmr_column] or 0, fmr / 2)
        lower, higher = (own_tmr(false_matches[index], misses[index], fmr * k) for k in (0.5, 1.5))
        found[BAND + fmr_column] = relative * (values[BAND + fmr_column] or 0)
        found[BAND + fnmr_column] = known[fnmr_column]
        found[group_column(OWN_TMR, group)] = -known[fnmr_column] - (higher - lower) * relative
    return found


def assess(scores: Scores, fmr: float | None, outcomes: Outcomes, identified: bool) -> Assessment:
    """Measure one model's scores, and add the bootstrap, the intervals and the fair levels."""
    measures = measure(scores, fmr, outcomes)
    band = band_measures(scores.histograms, fmr) if fmr else {}
    drawn = resample(scores, fmr, measures | band, outcomes)
    return Assessment(
        measures,
        intervals(measures, scores, drawn),
        fair_levels(measures, scores.groups, drawn, clustered=identified),
        drawn.deviations,
        scores.histograms,
        fmr,
        identified,
        drawn.skipped,
    )
