"""`fairsweep ui`: MLflow's UI on a study, for this machine only."""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from signal import SIGTERM, default_int_handler, signal

from analysis.errors import InputError
from analysis.results.mlflow_runs import FORMAT_TAG, PRIVATE_MLFLOW
from orchestrator.console import console
from orchestrator.tracking.database import (
    ARTIFACTS,
    DATABASE,
    VIEW_NAME,
    database_uri,
    follow_move,
)

_HOST = "127.0.0.1"
_SERVER_SETTINGS = {
    **PRIVATE_MLFLOW,
    # Both start processes and pages that only language-model projects use.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}


def run(output: Path, port: int) -> int:
    folder = output.expanduser().absolute()
    if not (folder / DATABASE).is_file():
        raise InputError(
            f"{folder} has no {DATABASE}. Name a study's output folder. If the study has a "
            "`tracking` server, its runs are there."
        )
    experiment = _latest_experiment(folder / DATABASE)
    _require_free(port)
    if os.access(folder / DATABASE, os.W_OK):
        follow_move(folder)
    command = [
        *(sys.executable, "-m", "mlflow", "ui", "--workers", "1"),
        *("--backend-store-uri", database_uri(folder / DATABASE)),
        *("--artifacts-destination", str(folder / ARTIFACTS)),
        *("--host", _HOST, "--port", str(port)),
    ]
    signal(SIGTERM, default_int_handler)
    console.print("Starting MLflow...")
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            command, env=os.environ | _SERVER_SETTINGS, stdout=log, stderr=log, cwd=folder
        )
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.2)
            if server.poll() is None:
                query = f"workflowType=machine_learning&viewStateShareKey={VIEW_NAME}"
                page = f"#/experiments/{experiment}/runs?{query}"
                console.print(f"Open http://{_HOST}:{port}/{page}\nPress Ctrl-C to stop.")
            server.wait()
        except KeyboardInterrupt:
            server.terminate()
            server.wait()
            return 0
        log.seek(0)
        console.print("MLflow stopped:\n" + "".join(log.readlines()[-10:]))
        return 1


def _latest_experiment(path: Path) -> int:
    try:
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT max(experiment_id) FROM experiment_tags WHERE key = ?"
            return database.execute(query, (FORMAT_TAG,)).fetchone()[0] or 0
    except sqlite3.Error as error:
        raise InputError(
            f"cannot read {path}: {error}. Delete it and run the sweep again to rebuild it."
        ) from error


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        raise InputError(f"port {port} is not free. Choose another with --port.") from error


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
