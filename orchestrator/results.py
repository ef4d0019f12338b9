"""The results table: a view of the records, for the study file as it now stands."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from analysis.metrics import Measures
from analysis.results import VALIDATION, results_table, trial_row
from orchestrator.plan import Plan, Trial
from search_spaces.cell import Cell
from search_spaces.distributions import describe


def build_results(plan: Plan, run_ids: Mapping[str, str]) -> pd.DataFrame:
    rows, settings = [], []
    for entry in plan.cells.values():
        datasets = cell_columns(plan, entry.cell)
        for trial in entry.trials:
            place = {"cell": trial.cell, "role": trial.role, "run_id": run_ids.get(trial.recipe.id)}
            for name, shared in datasets.items():
                if row := trial_row(
                    trial_columns(trial), name, shared, shown_measures(trial).get(name)
                ):
                    rows.append(row | place)
                    settings.append(plain_settings(trial.recipe.settings))
    return results_table(rows, settings)


def cell_columns(plan: Plan, cell: Cell) -> dict[str, dict[str, Any]]:
    """For each data set, the columns that all of the cell's trials share."""
    data = plan.study.data
    return {
        name: {
            "target_fmr": evaluation.fmr,
            "min_tmr": plan.min_tmr(cell, VALIDATION if VALIDATION in data.evaluation else name),
            "baseline": cell.baseline,
            "synthetic": data.train.synthetic or evaluation.images.synthetic,
        }
        for name, evaluation in data.evaluation.items()
    }


def shown_measures(trial: Trial) -> dict[str, Measures]:
    """A stopped trial shows its validation at the rung where it stopped."""
    return trial.measures if trial.early is None else {VALIDATION: trial.early}


def trial_columns(trial: Trial) -> dict[str, Any]:
    return {
        "trial": trial.recipe.id,
        "config": trial.recipe.config,
        "seed": trial.recipe.seed,
        "status": "finished" if trial.early is None else "stopped",
        "epochs_trained": len(trial.state.epochs),
        "error": trial.failure.message if trial.failure else None,
    }


def plain_settings(settings: Mapping[str, Any]) -> dict[str, float | str]:
    """Numbers as they are, and everything else as text."""
    return {
        key: value if type(value) in (int, float) else describe(value)
        for key, value in settings.items()
    }
