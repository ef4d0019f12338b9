"""Lets a trial's ranks share embedding and scoring, so that an error on one stops them all.

Before each exchange the ranks tell each other that they are well. A rank that has failed says so
in its place, which the others hear at whichever exchange they reach next. So none waits for data
that will never come. All of it travels through the CPU, and so works after a GPU has failed.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed

from analysis.measures.team import Team, Value
from trainers.pulse import WAITING
from trainers.worker import Worker


class OtherRankError(Exception):
    """Another rank has failed. It reports the cause, and this one only has to stop."""

    def __init__(self, rank: int) -> None:
        super().__init__(f"the trial's worker of rank {rank} has failed")


class Ranks(Team):
    """One rank's side of the exchanges. All ranks call each method, inside `together`."""

    def __init__(self, worker: Worker) -> None:
        self.rank, self.count, self._pulse = worker.rank, worker.count, worker.pulse
        # What cut an exchange short. The ranks are then out of step, and can exchange no more.
        self._breakdown: Exception | None = None

    @property
    def has_lost_touch(self) -> bool:
        return self._breakdown is not None

    @contextmanager
    def together(self) -> Iterator[None]:
        """All ranks leave the block at once. If any has failed, they all raise.

        The lowest rank that has failed raises its own error, and the rest `OtherRankError`.
        """
        try:
            yield
        except OtherRankError:
            raise
        except Exception as error:
            first = self.rank
            # If the others are gone, this rank's own error still says the most.
            with suppress(Exception):
                first = self._failed_ranks(has_failed=True)[0]
            if first != self.rank:
                raise OtherRankError(first) from error
            raise
        self._meet()

    def collect(self, own: Value) -> Iterator[Value]:
        # One at a time, since each may hold the tail of billions of pairs.
        for sender in range(1, self.count):
            self._meet()
            parcel = [own]
            with self._exchanging():
                if self.rank == sender:
                    distributed.send_object_list(parcel, dst=0)
                elif self.is_first:
                    distributed.recv_object_list(parcel, src=sender)
            if self.is_first:
                yield parcel[0]

    def from_first(self, own: Value) -> Value:
        """What the first rank passed."""
        return self._from_each(own if self.is_first else None)[0]

    def joined(self, own: NDArray[Any] | None) -> NDArray[Any]:
        """The rows of all ranks in their order. Some ranks may have none, but not all."""
        if self.count == 1:
            assert own is not None
            return own
        layouts = self._from_each(None if own is None else (own.shape, own.dtype))
        shape, dtype = next(filter(None, layouts))
        ends = np.cumsum([layout[0][0] if layout else 0 for layout in layouts])
        whole = np.empty((ends[-1], *shape[1:]), dtype)
        parts = np.split(whole, ends[:-1])
        if own is not None:
            parts[self.rank][:] = own
        self._meet()
        with self._exchanging():
            for sender, part in enumerate(parts):
                if len(part):
                    distributed.broadcast(torch.from_numpy(part), src=sender)
        return whole

    def _from_each(self, own: object) -> list[Any]:
        found = [own] * self.count
        if self.count > 1:
            self._meet()
            with self._exchanging():
                distributed.all_gather_object(found, own)
        return found

    def _meet(self) -> None:
        if failed := self._failed_ranks(has_failed=False):
            raise OtherRankError(failed[0])

    def _failed_ranks(self, has_failed: bool) -> list[int]:
        flags = torch.zeros(self.count, dtype=torch.int32)
        flags[self.rank] = has_failed
        if self.count > 1:
            with self._exchanging():
                distributed.all_reduce(flags)
        return flags.nonzero()[:, 0].tolist()

    @contextmanager
    def _exchanging(self) -> Iterator[None]:
        if self._breakdown is not None:
            raise self._breakdown
        activity = self._pulse.activity
        self._pulse.begin(WAITING)
        try:
            yield
        except Exception as error:
            self._breakdown = error
            raise
        finally:
            self._pulse.begin(activity)
