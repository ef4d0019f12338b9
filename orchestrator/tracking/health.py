"""Finds out whether a sweep could write to its MLflow store, and leaves the store as it was."""

import tempfile
import uuid
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from analysis.errors import InputError
from analysis.location import Location
from analysis.results.mlflow_errors import explain, http_status
from analysis.results.mlflow_runs import OWNER_TAG, import_client, open_client
from orchestrator.store.files import Files
from orchestrator.tracking.connection import is_server
from orchestrator.tracking.database import ARTIFACTS, DATABASE, database_uri
from orchestrator.tracking.deadline import Deadline
from search_spaces.study import Study

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment

_SECONDS = 10.0


def tracking_problem(study: Study) -> str | None:
    """One sentence, without credentials, on why the store cannot be written. None if it can."""
    output = Files(study.output)
    if study.tracking is None and output.local_path is None:
        return f"An output at {output.describe()} needs a `tracking` server."
    uri = study.tracking or f"sqlite:///{output.describe(DATABASE)}"
    try:
        if uri.startswith("sqlite:///"):
            _try_file(Path(uri.removeprefix("sqlite:///")), output.local_path)
        elif is_server(uri):
            # The import takes seconds, which are not the server's.
            import_client()
            Deadline(_SECONDS).call(lambda: _try_server(uri, study))
        else:
            import_client()
            Deadline(_SECONDS).call(lambda: _try_database(Location(uri).with_credentials))
            if output.local_path is not None:
                _try_folder(output.local_path / ARTIFACTS)
    # MLflow lets the errors of SQLAlchemy, SQLite and requests through.
    except Exception as error:
        return f"Cannot write to MLflow at {uri}: {explain(error, uri)}."
    return None


def _try_file(path: Path, output: Path | None) -> None:
    # SQLite keeps a journal beside the database.
    _try_folder(path.parent)
    _try_folder(path.parent / ARTIFACTS)
    if not path.exists():
        return
    try:
        path.open("r+b").close()
    except OSError as error:
        raise InputError(f"the file cannot be written ({error.strerror})") from error
    # Whatever else is wrong with the output's own database, a sweep rebuilds it.
    if (path.parent, path.name) != (output, DATABASE):
        _try_database(database_uri(path))


def _try_folder(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"no file can be made in {nearest} ({error.strerror})") from error


def _try_database(uri: str) -> None:
    """Without MLflow's client, which creates or migrates the tables of a database that it opens."""
    import_client()
    import sqlalchemy
    from alembic.script import ScriptDirectory

    # Nothing is committed.
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect() as database:
        tables = sqlalchemy.inspect(database).get_table_names()
        if "experiments" in tables:
            database.exec_driver_sql("UPDATE experiments SET name = name WHERE 1 = 0")
        if "alembic_version" in tables:
            stored = database.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
            known = ScriptDirectory(str(files("mlflow.store.db_migrations"))).walk_revisions()
            if stored not in {None, *(script.revision for script in known)}:
                raise InputError("a newer MLflow has migrated its database, so upgrade MLflow here")


def _try_server(uri: str, study: Study) -> None:
    client = open_client(uri)
    if (own := client.get_experiment_by_name(study.name)) is not None:
        _try_experiment(client, own, study)
        _try_artifacts(uri, own.artifact_location, client)
        return
    # An experiment can never be wholly deleted, so none is made. The newest stands in for it.
    for newest in client.search_experiments(max_results=1, order_by=["creation_time DESC"]):
        try:
            client.create_experiment(newest.name)
        except Exception as error:
            # A server finds out that the name is taken only by trying to store it.
            if getattr(error, "error_code", None) != "RESOURCE_ALREADY_EXISTS":
                raise
        root, _, last = newest.artifact_location.rpartition("/")
        if last == newest.experiment_id:
            _try_artifacts(uri, f"{root}/", client)


def _try_experiment(client: "MlflowClient", experiment: "Experiment", study: Study) -> None:
    if (owner := experiment.tags.get(OWNER_TAG, study.file.name)) != study.file.name:
        raise InputError(
            f"the experiment '{study.name}' holds the results of {owner}, so give "
            f"{study.file.name} its own `name`"
        )
    # A deleted experiment takes no tags until a sweep has restored it.
    if experiment.lifecycle_stage == "active":
        client.set_experiment_tag(experiment.experiment_id, OWNER_TAG, owner)
        if OWNER_TAG not in experiment.tags:
            client.delete_experiment_tag(experiment.experiment_id, OWNER_TAG)


def _try_artifacts(uri: str, location: str, client: "MlflowClient") -> None:
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
    from mlflow.utils.file_utils import local_file_uri_to_path

    name = f"fairsweep-check-{uuid.uuid4().hex}"
    try:
        if location.startswith(("file:", "/")):
            _try_folder(Path(local_file_uri_to_path(location)))
            return
        store = get_artifact_repository(location, client.tracking_uri)
        try:
            store.delete_artifacts(name)
        except Exception as error:
            # This user could not remove a test file, so none is written.
            if http_status(error) == 403:
                return
            raise
        with tempfile.TemporaryDirectory(prefix="fairsweep-") as scratch:
            Path(scratch, name).write_text("A test of `fairsweep check`, which may be deleted.")
            store.log_artifact(str(Path(scratch, name)))
        store.delete_artifacts(name)
    except Exception as error:
        raise InputError(f"it cannot store artifacts, since {explain(error, uri)}") from error
