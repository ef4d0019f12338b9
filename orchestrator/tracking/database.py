"""The MLflow database in a study's output folder."""

import logging
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path

from analysis.io.atomic import draft_of
from analysis.results.mlflow_errors import causes, explain
from analysis.results.mlflow_runs import open_client

DATABASE = "mlflow.db"
ARTIFACTS = "mlartifacts"
# These speak of the disk or of another process, and a new database would fare no better.
_NOT_THE_FILES_FAULT = ("BUSY", "LOCKED", "READONLY", "IOERR", "FULL", "CANTOPEN", "PERM", "NOMEM")

log = logging.getLogger("fairsweep")


def database_uri(path: Path) -> str:
    # SQLAlchemy reads these two characters as URI syntax.
    return "sqlite:///" + str(path).replace("%", "%25").replace("?", "%3F")


def create_database(path: Path) -> None:
    """Create it under a temporary name, since an interrupted migration corrupts a database."""
    # Another study may have made the same database meanwhile.
    with draft_of(path, overwrite=False) as draft:
        open_client(database_uri(draft)).search_experiments()


def renew_if_unusable(path: Path) -> None:
    """Put an empty database in the place of one that this MLflow cannot open.

    The old one is kept, since it may hold a user's notes.
    """
    if (fault := _fault_of(path)) is None:
        return
    kept = path.with_name(f"{path.stem}.set-aside-{uuid.uuid4().hex[:8]}{path.suffix}")
    with draft_of(path, overwrite=False) as draft:
        # First, so that an MLflow which can open no database at all sets none aside.
        open_client(database_uri(draft)).search_experiments()
        _disconnect(path)
        # SQLite would apply a journal that stayed behind to the new database.
        for suffix in ("-journal", "-wal", "-shm", ""):
            if (old := Path(f"{path}{suffix}")).exists():
                old.rename(f"{kept}{suffix}")
    log.warning(
        f"MLflow cannot open {path}: {fault}. It is rebuilt from the study's records, and the old "
        f"one is now {kept.name}."
    )


def _fault_of(path: Path) -> str | None:
    try:
        with closing(sqlite3.connect(path)) as database:
            if database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return "the file is damaged"
        open_client(database_uri(path))
    # MLflow lets the errors of Alembic, SQLAlchemy and SQLite through.
    except Exception as error:
        for cause in causes(error):
            name = getattr(cause, "sqlite_errorname", "").removeprefix("SQLITE_")
            if isinstance(cause, OSError) or name.startswith(_NOT_THE_FILES_FAULT):
                raise
        return explain(error, database_uri(path))
    return None


def _disconnect(path: Path) -> None:
    """MLflow keeps its connections open, and they would follow the file to its new name."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    # MLflow has no public way to close them.
    if (engine := SqlAlchemyStore._engine_map.get(database_uri(path))) is not None:
        engine.dispose()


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
