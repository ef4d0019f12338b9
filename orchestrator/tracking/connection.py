"""A sweep's line to MLflow, on which no request waits for long."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from analysis.location import Location
from analysis.results.mlflow_runs import import_client, open_client
from orchestrator.tracking.deadline import Deadline

if TYPE_CHECKING:
    from mlflow import MlflowClient

# A large file gets more time than a request.
_SLOWEST_BYTES_A_SECOND = 250_000
_SECONDS_FOR_NEW_TABLES = 300


def is_server(uri: str) -> bool:
    """Whether it names an MLflow server, as opposed to a database."""
    return uri.startswith(("http", "databricks"))


class Connection:
    """Limits each request and not their sum, so that a slow server still gets everything."""

    def __init__(self, uri: str, before_request: Callable[[], None]) -> None:
        """`before_request` stops a request by raising."""
        import_client()
        self._uri, self._before_request = uri, before_request
        self._is_file = uri.startswith("sqlite:///")
        seconds = None if self._is_file else float(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"])
        # Artifacts often go to another store, which can fall silent on its own.
        self._runs, self._artifacts = Deadline(seconds), Deadline(seconds)

    def open(self) -> "MlflowClient":
        """MLflow's client, with the time limit on each of its methods."""
        extra = 0
        if not self._is_file and not is_server(self._uri):
            # MLflow would try an absent database for minutes, and a silent one for ever.
            self._request(self._runs, self._reach_database)
            extra = _SECONDS_FOR_NEW_TABLES
        client = self._request(self._runs, partial(open_client, self._uri), extra)
        return cast("MlflowClient", _Relay(client, partial(self._request, self._runs)))

    def upload(self, folder: Path, artifact_uri: str) -> None:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        # The client's own method remembers a run's location, even after the output has moved.
        store = get_artifact_repository(artifact_uri, Location(self._uri).with_credentials)
        sizes = {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
        # The smallest has the shortest limit, and so is the quickest to reveal a silent store.
        for path in sorted(sizes, key=sizes.__getitem__):
            within = None if path.parent == folder else path.parent.relative_to(folder).as_posix()
            send = partial(store.log_artifact, str(path), within)
            self._request(self._artifacts, send, sizes[path] / _SLOWEST_BYTES_A_SECOND)

    def hurry(self) -> None:
        """Wait less from now on, since most of the time for ending the sweep is spent."""
        if self._runs.seconds is not None:
            self._runs.seconds *= 0.4

    def _request(self, deadline: Deadline, work: Callable[[], Any], extra: float = 0) -> Any:
        self._before_request()
        return deadline.call(work, extra)

    def _reach_database(self) -> None:
        import sqlalchemy

        uri = Location(self._uri).with_credentials
        sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect().close()


class _Relay:
    """Stands in for an object, and hands each call of a method to `request`."""

    def __init__(self, target: object, request: Callable[[Callable[[], Any]], Any]) -> None:
        self._target, self._request = target, request

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._target, name)
        return lambda *values, **named: self._request(partial(method, *values, **named))
