"""How a study lies in MLflow, and reading its results table back from there alone."""

import hashlib
import json
import logging
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from analysis.errors import InputError, name_some, suggest
from analysis.fronts.floors import needed_tmr, with_floors
from analysis.location import Location
from analysis.measures.metrics import (
    DEPLOYED,
    GROUP_MEASURES,
    GROUP_ONLY_MEASURES,
    OTHER_FMRS,
    WITHOUT_FMR,
    format_rate,
    group_column,
)
from analysis.results.columns import MEASURE_COLUMNS, RAW, VALIDATION, results_table, trial_rows
from analysis.results.mlflow_errors import explain, is_of_another_version

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

# Face data is sensitive, so MLflow tells nobody about its use and fetches nothing.
PRIVATE_MLFLOW = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}

# On every run: `study`, `cell:<hash of its name>`, `trial:<id>` or `mean:<config>:<hash>`.
KEY_TAG = "fairsweep.key"
# On the study and cell runs and on trials, as JSON: what the results table needs beside metrics.
TABLE_TAG = "fairsweep.table"
# "false" on runs that the study file no longer asks for.
CURRENT_TAG = "current"
# On the experiment.
FORMAT_TAG, FORMAT = "fairsweep.format", "1"
# On the experiment: the base name of the study file that it belongs to.
OWNER_TAG = "fairsweep.study_file"

_MAX_NAME_PART = 80
_MAX_VALUE = 6000


def open_client(uri: str) -> "MlflowClient":
    return import_client()(Location(uri).with_credentials)


def import_client() -> type["MlflowClient"]:
    os.environ.update(PRIVATE_MLFLOW)
    # The default of seven retries takes minutes to notice that a server is gone.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    # And by default, a server that accepts a request and never answers costs two minutes a try.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
    os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    from mlflow import MlflowClient

    for noisy in ("mlflow", "alembic", "urllib3"):
        logging.getLogger(noisy).setLevel(logging.ERROR)
    return MlflowClient


def key_part(name: str) -> str:
    """A user's name as part of an MLflow key. Names that differ stay different."""
    clean = re.sub(r"[^\w\-. ]|^\.+", "_", name)[:_MAX_NAME_PART].strip()
    return name if clean == name else f"{clean}-{short_hash(name)}"


def fit_value(text: str) -> str:
    """Text short enough for a parameter or a tag. Texts that differ stay different."""
    return text if len(text) <= _MAX_VALUE else f"{text[: _MAX_VALUE - 12]}... {short_hash(text)}"


def metric_key(dataset: str, column: str, fmr: float, postprocess: str = RAW) -> str:
    """Such as `val/tmr_1e-3`, `rfw/Asian/fmr_1e-3` and `rfw.score_norm/fpd_1e-3`."""
    measure, _, group = column.partition("/")
    prefix = "val" if dataset == VALIDATION else key_part(dataset)
    if postprocess != RAW:
        prefix += f".{key_part(postprocess)}"
    if measure in OTHER_FMRS:
        measure = measure.replace("@", "_")
    elif measure not in WITHOUT_FMR and not measure.startswith(DEPLOYED):
        measure = f"{measure}_{format_rate(fmr)}"
    return "/".join([prefix, *([key_part(group)] if group else []), measure])


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:8]


def all_runs(client: "MlflowClient", experiment_id: str) -> Iterator["Run"]:
    """fairsweep's runs in an experiment, oldest first."""
    token = None
    while True:
        page = client.search_runs([experiment_id], order_by=["start_time"], page_token=token)
        yield from (run for run in page if KEY_TAG in run.data.tags)
        if not (token := page.token):
            return


def results_in_mlflow(uri: str, experiment: str | None) -> pd.DataFrame:
    runs = [run for run in _fetch_runs(uri, experiment) if run.data.tags[CURRENT_TAG] == "true"]
    tables = {run.data.tags[KEY_TAG]: json.loads(run.data.tags[TABLE_TAG]) for run in runs}
    rows, settings, study = [], [], tables.get("study", {})
    for cell in (table for key, table in tables.items() if key.startswith("cell:")):
        for run in runs:
            trial = tables[run.data.tags[KEY_TAG]]
            if (role := trial.get("roles", {}).get(cell["name"])) is None:
                continue
            # A run that failed or is training has the start of a curve, but no result.
            scored = {
                (name, label): _measures(
                    run, name, label, cell["datasets"][name], study["groups"][name]
                )
                for name, labels in trial["scored"].items()
                for label in labels
            }
            place = {"cell": cell["name"], "role": role, "run_id": run.info.run_id}
            if floor := cell.get("floor"):
                own, share = (
                    scored.get((VALIDATION, RAW), {}),
                    cell["datasets"][VALIDATION]["tmr_floor"],
                )
                place["min_tmr"] = needed_tmr(own, floor, share)
            for row in trial_rows(
                trial["columns"], cell["datasets"], scored, study["needs_group_labels"]
            ):
                rows.append(row | place)
                settings.append(_settings(run) if role != "reference" else {})
    below = (entry for table in tables.values() for entry in table.get("groups_below_floor", ()))
    return with_floors(results_table(rows, settings), {tuple(key): own for key, own in below})


def _fetch_runs(uri: str, name: str | None) -> list["Run"]:
    uri = Location(uri)
    # MLflow would create an empty database.
    if uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).is_file():
        raise InputError(f"There is no MLflow database at {uri}.")
    try:
        client = open_client(uri)
        found = client.search_experiments(filter_string=f"tags.`{FORMAT_TAG}` != ''")
        studies = {experiment.name: experiment for experiment in found}
        if not studies:
            raise InputError(f"{uri} holds no fairsweep study.")
        if name is None and len(studies) > 1:
            raise InputError(f"Name a study with --experiment: {name_some(sorted(studies), 20)}.")
        if name is not None and name not in studies:
            raise InputError(f"{uri} has no study '{name}'. {suggest(name, studies)}")
        study = studies[name or next(iter(studies))]
        if (version := study.tags[FORMAT_TAG]) != FORMAT:
            raise InputError(
                f"'{study.name}' at {uri} has format {version}, and this fairsweep reads format "
                f"{FORMAT}. Upgrade fairsweep."
            )
        return list(all_runs(client, study.experiment_id))
    except InputError:
        raise
    # MLflow lets the errors of SQLAlchemy, SQLite and requests through.
    except Exception as error:
        advice = " Name the study's output folder instead." if is_of_another_version(error) else ""
        raise InputError(f"Cannot read MLflow at {uri}: {explain(error, uri)}.{advice}") from None


def _measures(
    run: "Run", dataset: str, postprocess: str, shared: dict[str, Any], groups: list[str]
) -> dict[str, Any]:
    of_groups = (*GROUP_MEASURES, *GROUP_ONLY_MEASURES)
    columns = [*MEASURE_COLUMNS, *(group_column(m, g) for g in groups for m in of_groups)]
    keys = {c: metric_key(dataset, c, shared["target_fmr"], postprocess) for c in columns}
    values = {column: run.data.metrics.get(key, math.nan) for column, key in keys.items()}
    return {column: value for column, value in values.items() if not math.isnan(value)}


def _settings(run: "Run") -> dict[str, Any]:
    def typed(text: str) -> float | str:
        return (
            json.loads(text) if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?", text) else text
        )

    return {key: typed(value) for key, value in run.data.params.items() if key != "seed"}
