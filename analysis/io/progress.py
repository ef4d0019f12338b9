"""Shows the progress of a step once it has run for a few seconds."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

_QUIET_SECONDS = 2
_SECONDS_BETWEEN_LINES = 30

log = logging.getLogger("fairsweep")


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount done.

    On a terminal it draws a bar. Elsewhere it logs a line from time to time.
    """
    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(escape(description), total=total)
    due, done = time.monotonic() + _QUIET_SECONDS, 0

    def advance(amount: int) -> None:
        nonlocal due, done
        done += amount
        if time.monotonic() < due:
            return
        if bar.console.is_terminal:
            bar.start()
            bar.update(task, completed=done)
            due = time.monotonic() + 0.1
        else:
            log.info(f"{description}: {done:,}" + (f" of {total:,}" if total else ""))
            due = time.monotonic() + _SECONDS_BETWEEN_LINES

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
