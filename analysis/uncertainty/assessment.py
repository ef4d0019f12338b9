"""One model on one data set: its measures, and how far they can be trusted."""

import io
import json
from dataclasses import dataclass

import numpy as np

from analysis.measures.fairness import Array, accuracy_differentials, differentials, spreads
from analysis.measures.histograms import Histograms
from analysis.measures.metrics import UNCERTAINTY_MEASURES, Measures, group_column
from analysis.measures.rates import Outcomes, measure
from analysis.measures.scores import Scores
from analysis.uncertainty.cautions import NO_IDENTITIES, cautions
from analysis.uncertainty.intervals import Interval, fair_levels, intervals
from analysis.uncertainty.resampling import DRAWS, resample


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

    @property
    def warnings(self) -> list[str]:
        return self.warnings_for("This data set")

    def warnings_for(self, name: str) -> list[str]:
        found = cautions(name, self.measures, self.groups, self.fmr, self.skipped_draws)
        return [*found, *([] if self.identified else [f"{name} {NO_IDENTITIES}"])]

    def result_columns(self) -> Measures:
        known = {f"{name}_fair": mean for name, (mean, _) in self.fair_levels.items()}
        for name, (low, high) in self.intervals.items():
            known |= {f"{name}_low": low, f"{name}_high": high}
        return self.measures | {column: known.get(column) for column in UNCERTAINTY_MEASURES}

    def replicates(self, column: str) -> Array:
        """Bootstrap replicates of a measure. Position i is the same resample for every model."""
        if (value := self.measures.get(column)) is not None and column in self.deviations:
            both = np.concatenate([self.deviations[column], -self.deviations[column]])
            return (value + both).clip(0, 1)
        if "/" in column or value is None:
            return np.full(2 * DRAWS, np.nan)
        fmr, fnmr, accuracy = (self._of_groups(kind) for kind in ("fmr", "fnmr", "accuracy"))
        derived = differentials(spreads(fmr), spreads(fnmr)) | accuracy_differentials(accuracy)
        return derived.get(column, np.full(2 * DRAWS, np.nan))

    def _of_groups(self, kind: str) -> Array:
        columns = [
            c for g in self.groups if self.measures.get(c := group_column(kind, g)) is not None
        ]
        return np.array([self.replicates(column) for column in columns]).reshape(-1, 2 * DRAWS).T

    def to_bytes(self) -> bytes:
        """A NumPy archive without pickles."""
        arrays = ("deviations", "histograms")
        notes = {name: value for name, value in vars(self).items() if name not in arrays}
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
        return cls(**notes)


def assess(scores: Scores, fmr: float | None, outcomes: Outcomes, identified: bool) -> Assessment:
    """Measure one model's scores, and add the bootstrap, the intervals and the fair levels."""
    measures = measure(scores, fmr, outcomes)
    drawn = resample(scores, fmr, measures, outcomes)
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
