"""Puts a time limit on calls to MLflow.

Its own timeout is not enough. That applies to each try and to each read from the socket, and not at
all to a database or a bucket.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from analysis.results.mlflow_errors import NoAnswerError

T = TypeVar("T")

# After this many time limits, MLflow has given up on a call, including its second try.
_LIMITS_UNTIL_LOST = 3


class Deadline:
    """Makes calls one after another, and stops waiting for one that takes too long."""

    def __init__(self, seconds: float | None) -> None:
        """With None it waits as long as a call takes."""
        self.seconds = seconds
        self._overdue: threading.Thread | None = None
        self._lost_at = 0.0

    def call(self, work: Callable[[], T], extra_seconds: float = 0) -> T:
        """What `work` returns or raises, or else a `NoAnswerError`."""
        if self.seconds is None:
            return work()
        seconds, started = self.seconds + extra_seconds, time.monotonic()
        silence = NoAnswerError(f"the server did not answer within {seconds:.0f} seconds")
        # A call cannot be cancelled. If it arrived late, it would undo what a later one wrote.
        if self._overdue is not None:
            self._overdue.join(min(seconds, self._lost_at - started))
            if self._overdue.is_alive() and time.monotonic() < self._lost_at:
                raise silence
            self._overdue = None
        result: Future[T] = Future()

        def run() -> None:
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)

        # A daemon, since Python waits for any other thread before it exits.
        thread = threading.Thread(target=run, name="mlflow-call", daemon=True)
        lost_at = time.monotonic() + _LIMITS_UNTIL_LOST * seconds
        thread.start()
        thread.join(started + seconds - time.monotonic())
        if not result.done():
            self._overdue, self._lost_at = thread, lost_at
            raise silence
        return result.result()
