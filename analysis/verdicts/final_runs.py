"""A study's final runs and reference models, with the evidence behind their measures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import pandas as pd

from analysis.measures.fairness import Array
from analysis.results.columns import VALIDATION, row_label
from analysis.results.study_summary import StudySummary
from analysis.uncertainty.assessment import Assessment


class Evidence:
    """Reads the stored `Assessment` of each run, and remembers the files that it could not."""

    def __init__(self, study: StudySummary, read: Callable[[str], bytes]) -> None:
        self._files, self._read = study.evidence, read
        self.unreadable: set[str] = set()

    def of(self, trial: str, dataset: str, postprocess: str) -> Assessment | None:
        name = self._files.get(trial, {}).get(dataset, {}).get(postprocess)
        try:
            return None if name is None else Assessment.from_bytes(self._read(name))
        except (FileNotFoundError, BadZipFile, ZlibError, EOFError, KeyError, ValueError):
            self.unreadable.add(str(name))
            return None


@dataclass(frozen=True, eq=False)
class FinalRuns:
    """One cell, or one reference, on one data set under one post-processing."""

    dataset: str
    cell: str
    postprocess: str
    config: str
    needs_group_labels: bool
    by_seed: dict[int, Assessment]

    @property
    def label(self) -> str:
        return row_label(self.cell, self.postprocess)

    @property
    def first(self) -> Assessment:
        return next(iter(self.by_seed.values()))

    def values(self, column: str, seeds: Sequence[int] | None = None) -> Array:
        chosen = self.by_seed if seeds is None else seeds
        return np.array([self.by_seed[seed].measures.get(column) for seed in chosen], float)

    def replicates(self, column: str, seeds: Sequence[int]) -> Array:
        return np.array([self.by_seed[seed].replicates(column) for seed in seeds])


# By data set, cell and post-processing.
Finals = dict[tuple[str, str, str], FinalRuns]


def final_runs(study: StudySummary, results: pd.DataFrame, evidence: Evidence) -> Finals:
    """Test sets come first, because validation chose the configurations."""
    rows = results[(results["role"] != "search") & (results["status"] == "finished")]
    order = sorted(study.datasets, key=lambda name: name == VALIDATION)
    found = (runs for name in order for runs in _on(name, rows[rows["dataset"] == name], evidence))
    return {(runs.dataset, runs.cell, runs.postprocess): runs for runs in found}


def _on(dataset: str, rows: pd.DataFrame, evidence: Evidence) -> Iterator[FinalRuns]:
    for (cell, postprocess), own in rows.groupby(["cell", "postprocess"], sort=False):
        by_seed = {
            int(seed): assessment
            for seed, trial in zip(own["seed"].fillna(0), own["trial"], strict=True)
            if (assessment := evidence.of(trial, dataset, postprocess))
        }
        if by_seed:
            needs_labels = bool(own["needs_group_labels"].any())
            yield FinalRuns(
                dataset, cell, postprocess, own["config"].iloc[0], needs_labels, by_seed
            )


def shared_seeds(runs: Sequence[FinalRuns]) -> list[int]:
    return [seed for seed in runs[0].by_seed if all(seed in each.by_seed for each in runs)]
