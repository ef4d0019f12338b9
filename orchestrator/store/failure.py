"""Why a job ended without its results, and whether the recipe or a machine is to blame."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

Cause = Literal[
    # The recipe's.
    "diverged",
    "out_of_memory",
    "error",
    # A machine's: a worker that vanished, one that stood still, and one that reported a fault.
    "lost",
    "stalled",
    "machine",
    # The files'.
    "damaged",
    "storage",
    "disk_full",
    "changed",
]
RECIPE_CAUSES = ("diverged", "out_of_memory", "error")
# Other jobs may have filled that memory, so this is no verdict on the recipe.
ENDED_FOR_MEMORY = "out of memory: Ray ended the worker to save its node"
# How a `machine` failure begins that asks for new processes, and is no fault of their node.
STEPS_DOWN = "it starts again on a plainer path"

# torch raises all of these as RuntimeError, so only the text tells them from a bug in a loss.
_BROKEN_CONNECTION = (
    r"Connection (reset|closed) by (remote )?peer|Connection (refused|timed out)|could not meet",
    r"Broken pipe|No route to host|Network is unreachable|Socket Timeout",
    r"\bDist(Backend|Network|Store)Error\b|gloo/transport|\bGloo connectFullMesh",
    r"NCCL (error|communicator was aborted)|\bnccl(System|Remote|Internal)Error",
    r"Watchdog caught collective operation timeout",
    r"Timed out waiting \d+ms for (send|recv) operation",
)
# Not here: a device-side assert and an illegal memory access, which a loss's bad index causes.
_FAULTY_DEVICE = (
    r"uncorrectable (ECC|NVLink) error|busy or unavailable|fallen off the bus",
    r"No CUDA GPUs are available|no CUDA-capable device|Found no NVIDIA driver",
    r"CUDA driver (initialization failed|version is insufficient)|CUDA unknown error",
    r"NVIDIA driver on your system is too old|Torch not compiled with CUDA enabled",
    r"CUDA error: (unknown error|initialization error|unspecified launch failure)",
    r"CUDA error: (system not yet initialized|invalid device ordinal)",
    r"no kernel image is available|unsupported display driver",
)
_FAULTY_STORAGE = (
    r"Stale file handle|Input/output error|Read-only file system|endpoint is not connected",
    r"AWS Error (NETWORK_CONNECTION|SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE)",
)
_FAULTY_LOADER = (
    r"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)|DataLoader timed out",
    r"unable to (allocate|open) shared memory|unable to write to file </torch_",
    r"Pin memory thread exited",
)


def is_broken_connection(message: str) -> bool:
    return any(re.search(pattern, message) for pattern in _BROKEN_CONNECTION)


def is_machine_fault(message: str) -> bool:
    local = (*_FAULTY_DEVICE, *_FAULTY_STORAGE, *_FAULTY_LOADER)
    return is_broken_connection(message) or any(re.search(each, message) for each in local)


@dataclass(frozen=True)
class Failure:
    """One failed attempt at a trial."""

    cause: Cause
    message: str
    # Which run of `fairsweep sweep` met it, and with what `resources`.
    invocation: str = ""
    resources: str = ""
    # How far the trial had come, and the ids of the scorings that it still lacked.
    epochs: int = 0
    measured: int = 0
    lacking: Sequence[str] = ()
    time: float = field(default_factory=time.time)
    # The steps that were stored beyond `epochs`.
    steps: int = 0
    # The nodes that are suspected of it: Ray's ids from a worker, and their names once stored.
    nodes: Sequence[str] = ()
    # What did not fit on a GPU that it had to itself: `demand_of` its recipe, at this batch size.
    demand: str = ""
    batch_size: int = 0
    # For a trial that was never started: the id of the one that met the failure.
    met_by: str = ""

    @property
    def is_machines(self) -> bool:
        return self.cause in ("lost", "stalled", "machine")

    @property
    def steps_down(self) -> bool:
        return self.cause == "machine" and self.message.startswith(STEPS_DOWN)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Version 0.1.0 stored a machine's faults as the recipe's errors."""
        failure = cls(**record)
        if failure.cause == "error" and is_machine_fault(failure.message):
            return replace(failure, cause="machine")
        if failure.message == ENDED_FOR_MEMORY:
            return replace(failure, cause="lost")
        return failure
