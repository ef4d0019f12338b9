"""A claim on an output that works across hosts without file locks, and lapses unless renewed.

One file names the holder, and is written once. Another changes every second while the holder lives.
They are apart so that a renewal which arrives late, as after an outage, cannot take the lease back.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from analysis.errors import InputError
from orchestrator.store.files import Files

_LEASE, _BEAT = ".lease", ".lease-beat"
_SECONDS_BETWEEN_BEATS = 1.0
_MISSED_BEATS_UNTIL_DEAD = 6


class OutputLostError(InputError):
    """Another sweep has taken the output over. It is no `OSError`, which callers try again."""


def is_leased(files: Files, free_lock: bytes | None) -> bool:
    """Whether a living sweep holds the lease. After a crash, it takes some seconds to be sure.

    `free_lock` names a file lock that nobody holds. A holder that had that lock is dead.
    """
    first = _read(files, _LEASE), _read(files, _BEAT)
    if first[0] is None or _had_lock(first[0], free_lock):
        return False
    # Wait for a change. A timestamp would need the hosts' clocks to agree.
    for _ in range(2 * _MISSED_BEATS_UNTIL_DEAD):
        time.sleep(_SECONDS_BETWEEN_BEATS / 2)
        if (holder := _read(files, _LEASE)) is None:
            return False
        if (holder, _read(files, _BEAT)) != first:
            return True
    return False


class Lease:
    """One sweep's lease. `lock` names the file lock that the sweep holds too, if any."""

    def __init__(self, files: Files, lock: bytes | None) -> None:
        self._files, self._lock = files, lock
        self._token = (lock or b"") + b"\n" + uuid.uuid4().hex.encode()
        self._renewed_at = 0.0
        self._lost = False
        self._released = threading.Event()

    def take(self) -> bool:
        """False if another sweep has it."""
        if is_leased(self._files, self._lock):
            return False
        earlier = _read(self._files, _LEASE)
        if earlier is None and (folder := self._files.local_path) is not None:
            try:
                with (folder / _LEASE).open("xb") as file:
                    file.write(self._token)
            except FileExistsError:
                return False
            return True
        self._files.write(_LEASE, self._token)
        if earlier is None or not _had_lock(earlier, self._lock):
            # Of two sweeps that start together, the one that wrote last goes on.
            time.sleep(_SECONDS_BETWEEN_BEATS / 2)
        return _read(self._files, _LEASE) == self._token

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Keep the lease during the block, and give it up afterwards."""
        thread = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._released.set()
            thread.join()
            with suppress(OSError):
                if self._is_ours():
                    self._files.delete(_BEAT)
                    self._files.delete(_LEASE)

    def check(self) -> None:
        """Raise if the lease was lost. Shortly after a renewal, nobody can have taken it."""
        # The wall clock, since the monotonic one stands still while a machine sleeps.
        is_fresh = 0 <= time.time() - self._renewed_at < 2 * _SECONDS_BETWEEN_BEATS
        if self._lost or not (is_fresh or self._released.is_set() or self._is_ours()):
            raise OutputLostError(
                f"this sweep has stopped, because it no longer holds {self._files.describe()}. "
                "Another sweep took over while this one was paused or cut off, or the folder was "
                "removed. `fairsweep status` shows whether one is running there."
            )

    def _keep_renewing(self) -> None:
        while True:
            started = time.time()
            with suppress(OSError):
                if not self._is_ours():
                    return
                self._files.write(_BEAT, uuid.uuid4().bytes)
                self._renewed_at = started
            if self._released.wait(_SECONDS_BETWEEN_BEATS):
                return

    def _is_ours(self) -> bool:
        # A lease that is gone was taken too, by a sweep that has ended since.
        if not self._lost and _read(self._files, _LEASE) != self._token:
            self._lost = True
        return not self._lost


def _had_lock(token: bytes, lock: bytes | None) -> bool:
    return token.partition(b"\n")[0] == lock


def _read(files: Files, name: str) -> bytes | None:
    try:
        return files.read(name)
    except FileNotFoundError:
        return None
