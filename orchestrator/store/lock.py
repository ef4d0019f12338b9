"""Keeps a second sweep out of an output folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from analysis.errors import InputError
from orchestrator.store.files import Files


@contextmanager
def hold_output(files: Files) -> Iterator[None]:
    """The operating system releases the lock with its process, so a dead sweep blocks nothing."""
    folder = files.local_path
    if folder is None:
        yield
        return
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"another sweep is running in {folder}") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()
