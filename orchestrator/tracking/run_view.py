"""What one MLflow run should hold, and the tags and parameters that all kinds of run share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from analysis.results.mlflow_runs import CURRENT_TAG, KEY_TAG, TABLE_TAG, fit_value, key_part
from orchestrator.planning.results_table import plain_settings
from orchestrator.tracking.artifacts import TrialArtifacts
from orchestrator.tracking.redaction import redact_setting
from search_spaces.study import Study

NAME_TAG, NOTE_TAG = "mlflow.runName", "mlflow.note.content"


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
    artifacts: TrialArtifacts | None = None


def run_tags(study: Study, key: str, name: str, table: Any, **more: str) -> dict[str, str]:
    """`table` is what the results table needs from the run, beside its metrics."""
    tags = {
        NAME_TAG: name[:220] + (" (synthetic)" if study.data.synthetic else ""),
        "mlflow.source.name": study.file.name,
        CURRENT_TAG: "true",
        **({"data": "synthetic"} if study.data.synthetic else {}),
        **{tag: fit_value(value) for tag, value in more.items()},
    }
    return tags | {KEY_TAG: key, TABLE_TAG: json.dumps(table)}


def run_params(settings: Mapping[str, Any]) -> dict[str, str]:
    shown = plain_settings({key: redact_setting(key, value) for key, value in settings.items()})
    return {key_part(key): fit_value(str(value)) for key, value in shown.items()}
