"""The MLflow database in a study's output folder."""

import sqlite3
from contextlib import closing
from pathlib import Path

from analysis.io.atomic import draft_of
from analysis.results.mlflow_runs import open_client

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"


def database_uri(path: Path) -> str:
    # SQLAlchemy reads these two characters as URI syntax.
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def create_database(path: Path) -> None:
    """Create it under a temporary name, since an interrupted migration corrupts a database."""
    # Another study may have made the same database meanwhile.
    with draft_of(path, overwrite=False) as draft:
        open_client(database_uri(draft)).search_experiments()


def follow_move(folder: Path) -> None:
    """MLflow stores absolute paths to artifacts. Point them at where the folder now lies."""
    here = (folder / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(folder / DATABASE)) as database, database:
        stored = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments "
            "WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"file:%/{ARTIFACTS}", here),
        ).fetchall()
        for (old,) in stored:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                database.execute(
                    f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, here)
                )
