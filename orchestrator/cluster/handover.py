"""Hands the workers of a `TorchTrainer` their next attempt, so that they need not start again.

Ray Train ends its processes when their function returns, and new ones take many seconds to start.
So a worker that has done its part asks a small actor, the desk, for more. Once all the ranks have
asked, the driver answers with another attempt, or lets them go.
"""

import asyncio
import uuid
from collections import Counter, defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import ray
from ray import cloudpickle
from ray.exceptions import RayError

from orchestrator.cluster.nodes import only_on, own_node

# The desk imports this module. It passes attempts on as bytes, so that it need not load torch.
if TYPE_CHECKING:
    from orchestrator.cluster.attempt import Attempt

# Each waiting worker is one open call.
_MOST_OPEN_CALLS = 100_000
# Ray raises ValueError for an actor's name once the actor has died.
_DESK_IS_GONE = (RayError, ValueError)


class _Desk:
    """Its keys are attempts' ids."""

    def __init__(self) -> None:
        self._asked: Counter[str] = Counter()
        self._answers: dict[str, asyncio.Future[bytes | None]] = defaultdict(asyncio.Future)
        self._finished: asyncio.Queue[str] = asyncio.Queue()
        self._successors: dict[str, str] = {}

    async def ask(self, attempt: str, ranks: int) -> bytes | None:
        self._asked[attempt] += 1
        if self._asked[attempt] == ranks:
            del self._asked[attempt]
            self._finished.put_nowait(attempt)
        return await self._answers[attempt]

    async def finished(self) -> str:
        return await self._finished.get()

    async def answer(self, attempt: str, successor: str | None, parcel: bytes | None) -> None:
        if successor is not None:
            self._successors[attempt] = successor
        self._answers.pop(attempt).set_result(parcel)

    async def latest(self, attempt: str) -> str:
        while attempt in self._successors:
            attempt = self._successors[attempt]
        return attempt


class Handover:
    """The driver's side. Without a desk nothing is lost: each trainer ends after its attempt."""

    def __init__(self) -> None:
        self.name = f"fairsweep-desk-{uuid.uuid4().hex}"
        self._desk: Any = None
        self._call: Any = None

    def open(self) -> None:
        """Start the desk, unless it has been started. Ray ends it once this object is gone."""
        if self._desk is None:
            actor: Any = ray.remote(_Desk)
            self._desk = actor.options(
                name=self.name,
                num_cpus=0,
                max_concurrency=_MOST_OPEN_CALLS,
                label_selector=only_on(own_node()),
            ).remote()
            self._call = self._desk.finished.remote()

    def finished(self) -> str | None:
        """The id of an attempt whose ranks all wait for an `answer`. It does not wait for one."""
        if self._call is None or not ray.wait([self._call], timeout=0)[0]:
            return None
        call, self._call = self._call, None
        with suppress(RayError):
            attempt = ray.get(call)
            self._call = self._desk.finished.remote()
            return attempt
        return None

    def answer(self, finished: str, following: "Attempt | None") -> None:
        if following is None:
            self._desk.answer.remote(finished, None, None)
        else:
            self._desk.answer.remote(finished, following.id, cloudpickle.dumps(following))


def next_attempt(desk: str, done: "Attempt") -> "Attempt | None":
    """For a worker: it waits for the other ranks, and for the driver."""
    try:
        call: Any = ray.get_actor(desk).ask.remote(done.id, done.request.workers)
        parcel: Any = ray.get(call)
    except _DESK_IS_GONE:
        return None
    return None if parcel is None else cloudpickle.loads(parcel)


def latest_attempt(desk: str, first: str) -> str:
    """The id of the attempt that a trainer has come to, from that of the one it began with."""
    with suppress(*_DESK_IS_GONE):
        return str(ray.get(ray.get_actor(desk).latest.remote(first)))
    return first
