"""Writes the results table and the fronts into the output folder."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from analysis.fronts import Front, study_front
from analysis.report.front import save_fronts
from analysis.residuals import mean_residuals
from analysis.tables import write_csv
from orchestrator.plan import Plan
from orchestrator.store.files import Files
from orchestrator.tracking.tracker import Tracker
from trainers.identifiers import digest

RESIDUAL_FIGURES = ("residuals.png", "residuals.pdf")
_ALWAYS = ("results.parquet", "results.csv", "pareto.png", "pareto.pdf")
# A hash of what those files show.
_SHOWN = ".shown"


def write_outputs(
    plan: Plan, results: pd.DataFrame, files: Files, tracker: Tracker
) -> Sequence[Front]:
    """Returns the front as each data set shows it."""
    study = plan.study
    fronts = [study_front(results, study.objectives, name) for name in study.data.evaluation]
    residuals = _residuals(plan)
    names = [*_ALWAYS, *(RESIDUAL_FIGURES if len(residuals) else ())]
    # Drawing takes seconds, which a finished study should not spend again.
    shown = digest(results.to_csv(), list(study.objectives)).encode()
    if all(map(files.exists, [*names, _SHOWN])) and files.read(_SHOWN) == shown:
        return fronts
    files.delete(_SHOWN)
    with tempfile.TemporaryDirectory(prefix="fairsweep-") as scratch:
        folder = Path(scratch)
        results.to_parquet(folder / "results.parquet", index=False)
        write_csv(results, folder / "results.csv")
        for name in ("pareto.png", "pareto.pdf"):
            save_fronts(fronts, folder / name)
        if len(residuals):
            from analysis.report.residuals import save_residuals

            paths = [folder / name for name in RESIDUAL_FIGURES]
            save_residuals(residuals, list(plan.cells), paths, study.data.synthetic)
        else:
            for name in RESIDUAL_FIGURES:
                files.delete(name)
        for name in names:
            files.write(name, (folder / name).read_bytes())
        if tracker.attach(folder):
            files.write(_SHOWN, shown)
    return fronts


def _residuals(plan: Plan) -> pd.DataFrame:
    return pd.DataFrame(
        {"cell": trial.cell, "seed": trial.number, **row}
        for trial in plan.trials()
        if trial.role == "final" and trial.status == "finished"
        for row in mean_residuals([epoch.curves for epoch in trial.state.epochs])
    )
