"""The MLflow runs that a plan should have: the study, each cell, and each trial under its cell."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from analysis.fronts.front import SYNTHETIC_NOTE
from analysis.measures.metrics import UNCERTAINTY_MEASURES, Measures
from analysis.results.columns import VALIDATION
from analysis.results.mlflow_runs import (
    CURRENT_TAG,
    KEY_TAG,
    TABLE_TAG,
    fit_value,
    key_part,
    metric_key,
    short_hash,
)
from orchestrator.planning.plan import CellPlan, Plan, Trial
from orchestrator.planning.results_table import (
    dataset_columns,
    labelled_postprocessing,
    plain_settings,
    trial_columns,
)
from orchestrator.store.trial_folder import EpochRecord
from search_spaces.cells.distributions import describe
from search_spaces.study import Study

STUDY_KEY = "study"
NOTE_TAG = "mlflow.note.content"
_STATUSES = {"finished": "FINISHED", "failed": "FAILED"}


@dataclass(frozen=True)
class CurvePoint:
    """One epoch of a run's curves."""

    time: float
    values: Mapping[str, float]


@dataclass(frozen=True)
class RunView:
    """What one MLflow run should hold. `key` identifies the run across sweeps."""

    key: str
    status: str
    tags: Mapping[str, str]
    parent: str | None = None
    params: Mapping[str, str] = field(default_factory=dict)
    # None stands for undefined, and hides a value that was logged before.
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    points: Sequence[CurvePoint] = ()
    started: float | None = None


def trial_key(trial_id: str) -> str:
    return f"trial:{trial_id}"


class RunViews:
    """Builds the views of a plan, and reuses those of trials that have not changed."""

    def __init__(self) -> None:
        # Building a view is the main cost of a sync, and few trials change between two.
        self._cache: dict[str, tuple[list[Trial], bool, RunView]] = {}

    def of(self, plan: Plan, running: frozenset[str], ended: bool) -> Iterator[RunView]:
        """Parents come before their children."""
        yield _study_view(plan, ended)
        places = defaultdict(list)
        for entry in plan.cells.values():
            yield _cell_view(plan, entry, ended)
            for trial in entry.trials:
                places[trial.recipe.id].append(trial)
        for reference in plan.references:
            yield _reference_view(plan, reference)
            places[reference.recipe.id].append(reference)
        for stage in plan.stages():
            places[stage.recipe.id].append(stage)
        for trial_id, trials in places.items():
            is_running, state = trial_id in running, trials[0].state
            if not (
                is_running or state.epochs or state.measures or state.failures or trials[0].failure
            ):
                continue
            if self._cache.get(trial_id, ())[:2] != (trials, is_running):
                view = _trial_view(plan.study, trials, is_running)
                self._cache[trial_id] = (trials, is_running, view)
            yield self._cache[trial_id][2]


def _tags(study: Study, key: str, name: str, table: Any, **more: str) -> dict[str, str]:
    tags = {
        "mlflow.runName": name[:220] + (" (synthetic)" if study.data.synthetic else ""),
        "mlflow.source.name": study.file.name,
        CURRENT_TAG: "true",
        **({"data": "synthetic"} if study.data.synthetic else {}),
        **{tag: fit_value(value) for tag, value in more.items()},
    }
    return tags | {KEY_TAG: key, TABLE_TAG: json.dumps(table)}


def _study_view(plan: Plan, ended: bool) -> RunView:
    study = plan.study
    names = {name: data.images.labels.group_names for name, data in study.data.evaluation.items()}
    table = {
        "groups": {name: groups if len(groups) > 1 else [] for name, groups in names.items()},
        "needs_group_labels": labelled_postprocessing(study.data),
    }
    note = "The report, the results table and the fronts are under Artifacts."
    note += f" {SYNTHETIC_NOTE}" if study.data.synthetic else ""
    tags = _tags(study, STUDY_KEY, f"{study.name}: results", table, role="study")
    status = "RUNNING" if not ended else "KILLED" if plan.runs_left() else "FINISHED"
    return RunView(STUDY_KEY, status, tags | {NOTE_TAG: note})


def _cell_key(name: str) -> str:
    return f"cell:{short_hash(name)}"


def _cell_view(plan: Plan, entry: CellPlan, ended: bool) -> RunView:
    study, name = plan.study, entry.cell.name
    table: dict[str, Any] = {"name": name, "datasets": dataset_columns(plan, entry.cell)}
    if ended:
        below = plan.groups_below_floor.items()
        table["groups_below_floor"] = [[key, groups] for key, groups in below if key[1] == name]
    selected = ", ".join(f"{k}={describe(v)}" for k, v in (entry.selected or {}).items())
    tags = _tags(study, _cell_key(name), name, table, role="cell", cell=name, selected=selected)
    tags[NOTE_TAG] = "Metrics are means over this cell's final seeds."
    if entry.undecided_runs or any(trial.job for trial in entry.trials):
        return RunView(_cell_key(name), "KILLED" if ended else "RUNNING", tags)
    finished = [trial for trial in entry.finals if trial.status == "finished"]
    if not finished:
        return RunView(_cell_key(name), "FAILED", tags)
    means = {
        key: {
            column: _mean([trial.scored[key].get(column) for trial in finished])
            for column in own
            if column not in UNCERTAINTY_MEASURES
        }
        for key, own in finished[0].scored.items()
    }
    return RunView(_cell_key(name), "FINISHED", tags, metrics=_metrics(study, means))


def _reference_view(plan: Plan, reference: Trial) -> RunView:
    """It stands where a cell would, above the run that scored the model."""
    study, name = plan.study, reference.cell
    table = {"name": name, "datasets": dataset_columns(plan, None)}
    tags = _tags(study, _cell_key(name), name, table, role="cell", cell=name)
    status = _STATUSES.get(reference.status, "KILLED")
    return RunView(_cell_key(name), status, tags, metrics=_metrics(study, reference.scored))


def _trial_view(study: Study, trials: Sequence[Trial], is_running: bool) -> RunView:
    first, recipe, epochs = trials[0], trials[0].recipe, trials[0].state.epochs
    roles = {trial.cell: trial.role for trial in trials if trial.role != "pretrain"}
    scored = defaultdict(list)
    for dataset, postprocess in first.scored:
        scored[dataset].append(postprocess)
    table = {"roles": roles, "columns": trial_columns(first), "scored": scored}
    tags = _tags(
        study,
        trial_key(recipe.id),
        first.name,
        table,
        role=first.role,
        cell=first.cell,
        cells="; ".join(dict.fromkeys(trial.cell for trial in trials)),
        trial=recipe.id,
        config=recipe.config,
        status=first.status,
    )
    if epochs:
        tags["hardware"] = epochs[-1].hardware
    if recipe.stage is not None:
        tags["starts_from"] = recipe.stage.id
    if first.state.failures or first.failure:
        tags["error"] = first.failure.message if first.failure else ""
    params = {**plain_settings(recipe.settings), "seed": recipe.seed}
    status = _STATUSES.get(first.status, "KILLED")
    return RunView(
        trial_key(recipe.id),
        "RUNNING" if is_running else status,
        tags,
        parent=_cell_key(first.cell),
        params={key_part(key): fit_value(str(value)) for key, value in params.items()},
        metrics=_metrics(study, first.scored),
        points=[_point(study, epoch) for epoch in epochs],
        started=epochs[0].time - epochs[0].seconds if epochs else None,
    )


def _metrics(study: Study, scored: Mapping[tuple[str, str], Measures]) -> dict[str, float | None]:
    return {
        metric_key(dataset, column, study.data.evaluation[dataset].fmr, postprocess): value
        for (dataset, postprocess), measures in scored.items()
        for column, value in measures.items()
    }


def _point(study: Study, epoch: EpochRecord) -> CurvePoint:
    # The objectives go first: MLflow's compare view opens on the first metric that was logged.
    names = dict.fromkeys([study.select, *study.objectives, "tmr", "fpd"])
    fmr = epoch.validation.get("target_fmr") or 0
    values = {
        metric_key(VALIDATION, name, fmr): value
        for name in names
        if (value := epoch.validation.get(name)) is not None
    }
    curves = {**epoch.curves, "seconds": epoch.seconds}
    for key, value in curves.items():
        values["/".join(["train", *map(key_part, key.split("/"))])] = value
    return CurvePoint(epoch.time, values)


def _mean(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return statistics.fmean(defined) if len(defined) == len(values) else None
