"""Tells from a job's heartbeats when it has stopped getting anywhere."""

from collections import defaultdict
from collections.abc import Mapping

from orchestrator.jobs.heartbeat import Heartbeat
from orchestrator.store.failure import Failure
from trainers.pulse import TRAINING, WAITING

# Polling for something that never comes takes less than this, however long it goes on.
_THREAD_CPU_SECONDS_OF_WORK = 0.5
# Ray's own threads take a few percent of a core in a worker that does nothing.
_BUSY_SHARE_OF_A_CORE = 0.25
# Waiting for a GPU keeps a core busy, so then only the missing steps show a stall. A step may
# also be compiling, which is why it gets longer.
_LIMITS_FOR_A_BUSY_STEP, _LONGEST_STEPS = 3, 10


class StallWatch:
    """A job has stalled when a rank falls silent, when all are idle, or when steps stop coming."""

    def __init__(self, minutes: float, ranks: int, on_gpu: bool) -> None:
        self._limit, self._ranks, self._on_gpu = 60 * minutes, ranks, on_gpu
        self.latest: dict[int, Heartbeat] = {}
        # Each rank's heartbeat when it was last seen working.
        self._at_work: dict[int, Heartbeat] = {}
        # In seconds.
        self._silent: dict[int, float] = defaultdict(float)
        self._idle = self._stuck = 0.0

    def look(self, heartbeats: Mapping[int, Heartbeat], seconds: float) -> Failure | None:
        """`seconds` have passed since the last look. Returns the stall, if there is one."""
        before, self.latest = self.latest, self.latest | dict(heartbeats)
        if not (active := self.latest):
            return None
        for rank, beat in active.items():
            self._silent[rank] = self._silent[rank] + seconds if beat == before.get(rank) else 0
        working = {r: beat for r, beat in active.items() if self._works(r, before.get(r), beat)}
        self._at_work |= working
        # While one rank does other work, those in a step only wait for it, however busily.
        awaited = {
            rank for rank, beat in active.items() if beat.activity not in (TRAINING, WAITING)
        } or active
        self._idle = 0 if any(rank in working for rank in awaited) else self._idle + seconds
        is_stuck = all(
            rank in before and self._is_stuck(before[rank], beat) for rank, beat in active.items()
        )
        self._stuck = self._stuck + seconds if is_stuck else 0
        return self._verdict(active)

    def _is_stuck(self, before: Heartbeat, now: Heartbeat) -> bool:
        """Whether it has got no further, however busy it is."""
        if (now.activity, now.steps, now.blocks) != (before.activity, before.steps, before.blocks):
            return False
        # Other work has no steps to count, but a wait for a GPU stays at one line of code.
        return now.activity == TRAINING or (self._on_gpu and now.place == before.place)

    def _works(self, rank: int, before: Heartbeat | None, now: Heartbeat) -> bool:
        if before is None or (now.activity, now.steps) != (before.activity, before.steps):
            return True
        in_thread = now.thread_cpu_seconds - self._at_work[rank].thread_cpu_seconds
        in_process = now.process_cpu_seconds - before.process_cpu_seconds
        is_busy = in_process > _BUSY_SHARE_OF_A_CORE * (now.time - before.time)
        return is_busy or in_thread >= _THREAD_CPU_SECONDS_OF_WORK

    def _verdict(self, active: Mapping[int, Heartbeat]) -> Failure | None:
        # A rank that waits for another is not the one that holds the job up.
        holding = {r: beat for r, beat in active.items() if beat.activity != WAITING} or active
        first = holding[min(holding)]
        step_limit = max(_LIMITS_FOR_A_BUSY_STEP * self._limit, _LONGEST_STEPS * first.longest_step)
        silent = [rank for rank in active if self._silent[rank] > self._limit / 2]
        if max(self._silent[rank] for rank in active) > self._limit or (
            silent and self._idle > self._limit
        ):
            what, suspects = "its worker gave no sign of life", [active[rank] for rank in silent]
        elif self._idle > self._limit or self._stuck > step_limit:
            what = f"it stood still while {first.activity}, in {first.place},"
            suspects = list(holding.values())
        else:
            return None
        minutes = max(self._idle, self._stuck, *(self._silent[rank] for rank in active)) / 60
        if len(self.latest) < self._ranks:
            what, suspects = "one of its workers did not start, and the others waited", []
        nodes = sorted({beat.node for beat in suspects})
        return Failure("stalled", f"{what} for {minutes:.2g} minute(s)", nodes=nodes)
