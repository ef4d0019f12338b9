"""`fairsweep ui`: MLflow's UI on a study, for this machine only."""

import os
import socket
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from signal import SIGTERM, default_int_handler, signal

from analysis.errors import InputError
from analysis.results.mlflow_errors import explain
from analysis.results.mlflow_runs import FORMAT_TAG
from orchestrator.console import console
from orchestrator.tracking.database import DATABASE, follow_move
from orchestrator.tracking.ui_server import load_server
from orchestrator.tracking.view_links import FRONT, SEARCH, TRAINING, VIEW_TAG_PREFIX, View

_HOST = "127.0.0.1"


def run(output: Path, port: int) -> int:
    folder = output.expanduser().absolute()
    if not (folder / DATABASE).is_file():
        raise InputError(
            f"{folder} has no {DATABASE}. Name a study's output folder. If the study has a "
            "`tracking` server, its runs are there."
        )
    experiment, views = _latest_experiment(folder / DATABASE)
    with _listen(port) as listener, suppress(KeyboardInterrupt):
        signal(SIGTERM, default_int_handler)
        console.print("Starting MLflow...")
        try:
            serve = load_server(folder, FRONT.page(experiment))
        # MLflow lets the errors of SQLAlchemy and SQLite through.
        except Exception as error:
            raise _unreadable(folder / DATABASE, error) from error
        if os.access(folder / DATABASE, os.W_OK):
            follow_move(folder)
        for view in views:
            console.print(f"Open http://{_HOST}:{port}/{view.page(experiment)}  ({view.title})")
        console.print("Press Ctrl-C to stop.")
        serve(listener)
    return 0


def _latest_experiment(path: Path) -> tuple[int, list[View]]:
    """The id of the newest study in the database, and the saved views to link to."""
    try:
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT max(experiment_id) FROM experiment_tags WHERE key = ?"
            experiment = database.execute(query, (FORMAT_TAG,)).fetchone()[0] or 0
            query = "SELECT key FROM experiment_tags WHERE experiment_id = ?"
            tags = {key for (key,) in database.execute(query, (experiment,))}
    except sqlite3.Error as error:
        raise _unreadable(path, error) from error
    return experiment, [FRONT, *(v for v in (SEARCH, TRAINING) if VIEW_TAG_PREFIX + v.key in tags)]


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(
        f"cannot read {path}: {explain(error, str(path))}. To rebuild it, run the sweep again, "
        "which keeps this file under another name and trains nothing twice."
    )


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise InputError(f"port {port} is not free. Choose another with --port.") from error
