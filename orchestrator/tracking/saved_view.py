"""A view of the experiment for MLflow's UI: the study's own columns and charts."""

import json
from typing import Any

from analysis.measures.metrics import METRICS
from analysis.results.columns import VALIDATION
from analysis.results.mlflow_runs import CURRENT_TAG, key_part, metric_key
from orchestrator.planning.results_table import plain_settings
from orchestrator.tracking.database import VIEW_NAME
from search_spaces.study import Study


def saved_view_tag(study: Study) -> dict[str, str]:
    """In the form of the UI's own "Share" links, which ignore the fields that they do not know."""
    objectives = {
        name: [metric_key(name, objective, data.fmr) for objective in study.objectives]
        for name, data in study.data.evaluation.items()
    }
    metrics = [key for keys in objectives.values() for key in keys]
    searched = list(dict.fromkeys(key for cell in study.cells for key in cell.space))
    settings = [plain_settings(cell.settings({})) for cell in study.cells]
    varied = [key for key in settings[0] if len({entry.get(key) for entry in settings}) > 1]
    params = [key_part(key) for key in dict.fromkeys([*searched, *varied])]

    charts = [_scatter(name, keys) for name, keys in objectives.items() if len(keys) > 1]
    deciding = next(iter(objectives.values()))
    # The chart leaves out a run that lacks one of its axes, so each cell gets one of its own.
    for axes in dict.fromkeys(_axes(study)):
        charts.append(
            {"type": "PARALLEL", "selectedParams": list(axes), "selectedMetrics": deciding}
        )
    charts.append({"type": "LINE", "metricKey": "train/loss", "selectedMetricKeys": ["train/loss"]})
    view = {
        # Charts leave out the runs under a folded parent, so this view lists the trials flat.
        "searchFilter": f"tags.{CURRENT_TAG} = 'true' and tags.role != 'cell'",
        "orderByKey": f"metrics.`{deciding[0]}`",
        "orderByAsc": not METRICS[study.objectives[0]].higher_is_better,
        "selectedColumns": [
            *(f"metrics.`{key}`" for key in metrics),
            *(f"params.`{key}`" for key in params[:12]),
        ],
        "runsHiddenMode": "SHOW_ALL",
        "compareRunSections": [
            {"uuid": "study", "name": "Study", "display": True, "isReordered": True, "columns": 2}
        ],
        "isAccordionReordered": True,
        "compareRunCharts": [
            {"uuid": f"study-{index}", "metricSectionId": "study", **chart}
            for index, chart in enumerate(charts[:8])
        ],
    }
    return {f"mlflow.sharedViewState.{VIEW_NAME}": json.dumps(view)}


def _axes(study: Study) -> list[tuple[str, ...]]:
    always = []
    for cell in study.cells:
        corners = [cell.settings(corner) for corner in cell.corners()]
        keys = [key for key in cell.space if all(key in settings for settings in corners)]
        always += [tuple(map(key_part, keys))] if keys else []
    return always


def _scatter(dataset: str, keys: list[str]) -> dict[str, Any]:
    return {
        "type": "SCATTER",
        "displayName": dataset if dataset == VALIDATION else f"{dataset} (test)",
        "xaxis": {"key": keys[1], "type": "METRIC"},
        "yaxis": {"key": keys[0], "type": "METRIC"},
    }
