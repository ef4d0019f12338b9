"""An MLflow run for each point of the report's front figure: a mean over the final seeds.

MLflow draws one point for each run, and cannot change a run's parameters. A cell's run will not do,
because a cell has several points, and its pick changes when its search is extended.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from analysis.results.mlflow_runs import metric_key, short_hash
from orchestrator.planning.plan import Trial
from orchestrator.store.files import Files
from orchestrator.tracking.artifacts import model_location
from orchestrator.tracking.methods import method_tags
from orchestrator.tracking.run_view import NOTE_TAG, RunView, run_params, run_tags
from orchestrator.tracking.standings import ON_FRONT, STAR, Standings, as_tag
from search_spaces.study import Study

MEAN_ROLE = "mean"
_NOTE = (
    "One point of the report's front figure: the mean over this configuration's final seeds. "
    f"{STAR}marks a member of the front. The seeds' own runs have the same `config` tag."
)


def mean_key(study: Study, dataset: str, objective: str) -> str:
    """The same under every post-processing, which the run's `postprocess` tag names."""
    return f"mean/{metric_key(dataset, objective, study.data.evaluation[dataset].fmr)}"


def mean_views(standings: Standings, files: Files) -> Iterator[RunView]:
    runs = defaultdict(list)
    for trial in standings.plan.scored_runs():
        if trial.role != "search":
            runs[trial.cell, trial.recipe.config].append(trial)
    points: dict[tuple[str, str, str], dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for front in standings.fronts:
        for row in front.points.to_dict("records"):
            points[row["cell"], row["config"], row["postprocess"]][front.dataset] = row
    for (cell, config, _), rows in points.items():
        yield _mean_view(standings, files, rows, runs[cell, config])


def _mean_view(
    standings: Standings,
    files: Files,
    rows: Mapping[str, Mapping[str, Any]],
    runs: Sequence[Trial],
) -> RunView:
    """`rows` holds the point on each data set."""
    plan, study, point = standings.plan, standings.plan.study, next(iter(rows.values()))
    cell, config, postprocess = place = point["cell"], point["config"], point["postprocess"]
    key, standing = f"{MEAN_ROLE}:{config}:{short_hash(repr(place))}", standings.of_point(*place)
    is_member = standing[ON_FRONT] == "true"
    tags = run_tags(
        study,
        key,
        f"{STAR if is_member else ''}{point['label']}, mean",
        {},
        role=MEAN_ROLE,
        cell=cell,
        config=config,
        postprocess=postprocess,
        seeds=str(point["seeds"]),
        needs_group_labels=as_tag(point["needs_group_labels"]),
        model="; ".join(model_location(plan, files, run) for run in runs if run.measures),
    )
    return RunView(
        key,
        "RUNNING" if any(run.job for run in runs) else "FINISHED",
        tags | standing | method_tags(study, cell, pale=not is_member) | {NOTE_TAG: _NOTE},
        params=run_params(runs[0].recipe.settings),
        metrics={
            mean_key(study, dataset, name): _rounded(row[name])
            for dataset, row in rows.items()
            for name in study.objectives
        },
    )


def _rounded(value: float) -> float | None:
    """To four digits, since MLflow's table prints all that it is given."""
    return None if math.isnan(value) else float(f"{value:.4g}")
