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
MACHINE_CAUSES = ("lost", "stalled", "machine")

# torch raises all of these as RuntimeError, so only the text tells them from a bug in a loss. The
# CUDA errors that a bad index causes (a device-side assert, an illegal memory access) are not here.
_MACHINE_FAULTS = re.compile(
    "|".join(
        [
            # The network, or another rank that has gone.
            r"Connection (reset|closed) by (remote )?peer|Connection (refused|timed out)",
            r"Broken pipe|No route to host|Network is unreachable|Socket Timeout",
            r"\bDist(Backend|Network|Store)Error\b|gloo/transport|\bGloo connectFullMesh",
            r"NCCL (error|communicator was aborted)|\bnccl(System|Remote|Internal)Error",
            r"Watchdog caught collective operation timeout",
            r"Timed out waiting \d+ms for (send|recv) operation",
            # The device and its driver.
            r"uncorrectable (ECC|NVLink) error|busy or unavailable|fallen off the bus",
            r"No CUDA GPUs are available|no CUDA-capable device|Found no NVIDIA driver",
            r"CUDA driver (initialization failed|version is insufficient)|CUDA unknown error",
            r"NVIDIA driver on your system is too old|Torch not compiled with CUDA enabled",
            r"CUDA error: (unknown error|initialization error|unspecified launch failure)",
            r"CUDA error: (system not yet initialized|invalid device ordinal)",
            r"no kernel image is available|unsupported display driver",
            # The processes that decode images.
            r"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)",
            r"DataLoader timed out|unable to (allocate|open) shared memory|Pin memory thread exited",
            r"unable to write to file </torch_",
        ]
    )
)


def is_machine_fault(message: str) -> bool:
    return bool(_MACHINE_FAULTS.search(message))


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
    # The nodes that are suspected of a machine's failure.
    nodes: Sequence[str] = ()

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Version 0.1.0 stored a machine's faults as the recipe's errors."""
        failure = cls(**record)
        if failure.cause == "error" and is_machine_fault(failure.message):
            return replace(failure, cause="machine")
        return failure
