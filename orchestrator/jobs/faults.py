"""Sorts the exception that ended a job by its cause."""

import errno

import torch

from analysis.errors import reason_of
from orchestrator.store.failure import Failure, is_machine_fault
from orchestrator.store.files import DamagedRecordError
from trainers.embed import DivergedError
from trainers.errors import MachineError


class ChangedError(Exception):
    """The worker would not train the recipe that the job names."""


def as_failure(error: BaseException) -> Failure:
    """The planner decides from the cause whether to try again."""
    message = reason_of(error, 500)
    described = f"{type(error).__name__}: {message}"
    if isinstance(error, DivergedError):
        return Failure("diverged", message)
    if isinstance(error, MachineError):
        return Failure("machine", message)
    if is_machine_fault(described):
        return Failure("machine", described)
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in message:
        return Failure("out_of_memory", f"out of memory: {message}")
    if isinstance(error, ChangedError):
        return Failure("changed", message)
    if isinstance(error, DamagedRecordError):
        return Failure("damaged", f"{message}, so that run starts again")
    if isinstance(error, OSError):
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return Failure("disk_full" if is_full else "storage", message)
    return Failure("error", described)
