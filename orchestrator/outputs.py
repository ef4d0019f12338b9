"""Writes the results table and the fronts into the output folder."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis.fronts import Front, study_front
from analysis.report.front import save_fronts
from analysis.tables import write_csv
from orchestrator.store.files import Files
from orchestrator.tracking.tracker import Tracker
from search_spaces.study import Study


def write_outputs(
    study: Study, results: pd.DataFrame, files: Files, tracker: Tracker
) -> Sequence[Front]:
    """Returns the front as each data set shows it."""
    fronts = [study_front(results, study.objectives, name) for name in study.data.evaluation]
    with tempfile.TemporaryDirectory(prefix="fairsweep-") as scratch:
        folder = Path(scratch)
        results.to_parquet(folder / "results.parquet", index=False)
        write_csv(results, folder / "results.csv")
        for name in ("pareto.png", "pareto.pdf"):
            save_fronts(fronts, folder / name)
        for path in folder.iterdir():
            files.write(path.name, path.read_bytes())
        tracker.attach(folder)
    return fronts
