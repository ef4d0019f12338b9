"""Says why MLflow failed and what cures it, where its own message names neither."""

import re
from collections.abc import Iterator
from urllib.parse import urlsplit

from analysis.errors import reason_of
from analysis.location import Location

# MLflow words a status in one way for runs, and in another for artifacts.
_STATUS = re.compile(r"error code (\d{3}) !=|^(\d{3}) (?:Client|Server) Error|too many (\d{3}) ")
_STATUS_OF_CODE = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403}


class NoAnswerError(TimeoutError):
    """A server left a request unanswered."""


def explain(error: BaseException, uri: str) -> str:
    """A clause without credentials, to follow "Cannot write to MLflow at URI:"."""
    text, status = str(error), http_status(error)
    if isinstance(error, NoAnswerError):
        return text
    if "Invalid Host header" in text:
        host = urlsplit(Location(uri)).netloc
        return (
            f"the server does not accept the host name {host} (403), so start `mlflow server` "
            f"with `--allowed-hosts {host}`, or add that to the list it has"
        )
    if status == 401:
        return (
            "the server wants a login, and the user name or password is missing or wrong (401), "
            "so set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or correct the ones in "
            "the URI, which take precedence"
        )
    if status == 403:
        return (
            "the server denies this user permission (403), so ask its administrator for access "
            "to the experiment"
        )
    if status is not None and status >= 500:
        return f"the server failed with error {status}, and its own log says why"
    if is_of_another_version(error):
        return "its database has the schema of another version of MLflow than the one here"
    if is_silence(error):
        return "the server accepts connections and does not answer"
    if text.startswith("API request to"):
        for cause in reversed(list(causes(error))):
            if isinstance(cause, OSError) and (cause.strerror or isinstance(cause, TimeoutError)):
                return f"the server cannot be reached ({cause.strerror or cause})"
    return reason_of(error, 400).rstrip(".")


def http_status(error: BaseException) -> int | None:
    """The status with which a server refused a request, where the error tells it."""
    if found := _STATUS.search(str(error)):
        return int(next(filter(None, found.groups())))
    return _STATUS_OF_CODE.get(getattr(error, "error_code", ""))


def is_silence(error: BaseException) -> bool:
    return isinstance(error, NoAnswerError) or "Read timed out" in str(error)


def is_of_another_version(error: BaseException) -> bool:
    """MLflow calls a newer schema out of date too, and advises an upgrade that cannot work."""
    return any(
        words in str(error) for words in ("out-of-date database schema", "Can't locate revision")
    )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and then each one that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
