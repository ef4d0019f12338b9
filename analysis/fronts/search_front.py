"""The search trials of a study, which are compared with each other and with nothing else."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import pandas as pd

from analysis.fronts.front import Front, study_fronts
from analysis.results.columns import CANDIDATE, RAW

_NOTE = (
    "Each point is a search trial with one seed, so the best look better than they are. Named "
    "points were confirmed on the final seeds, and stand here at their search values."
)


def search_fronts(
    results: pd.DataFrame, objectives: Sequence[str], datasets: Iterable[str]
) -> list[Front]:
    """For each data set, the raw search trials. Confirmed ones take that role and name."""
    confirmed = results[results["role"].isin(["final", CANDIDATE])]
    roles = {(row.cell, row.config): row.role for row in confirmed.itertuples()}
    fronts = []
    for front in study_fronts(results[results["postprocess"] == RAW], objectives, datasets, True):
        points = front.points.copy()
        keys = zip(points["cell"], points["config"], strict=True)
        points["role"] = [roles.get(key, "search") for key in keys]
        points["label"] = points["label"].mask(points["role"] == "final", points["cell"])
        # One run's interval leaves out the seeds, and would look like a method's.
        ends = [f"{name}_{end}" for name in front.objectives for end in ("low", "high")]
        points = points.drop(columns=ends, errors="ignore")
        fronts.append(replace(front, points=points, notes=[*front.notes, _NOTE]))
    return fronts
