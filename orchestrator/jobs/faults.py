"""Sorts the exception that ended a job by its cause."""

import errno

import torch

from analysis.errors import InputError, reason_of
from orchestrator.jobs.gpu_memory import TooBigError
from orchestrator.store.failure import Failure, is_machine_fault
from orchestrator.store.files import DamagedRecordError
from trainers.embed import DivergedError
from trainers.errors import MachineError


class ChangedError(Exception):
    """The worker would not train the recipe that the job names."""


class EarlierError(Exception):
    """A recipe's error from an earlier attempt, in the words of its `Failure`."""


def as_failure(error: BaseException) -> Failure:
    """The planner decides from the cause whether to try again."""
    message = reason_of(error, 500)
    described = f"{type(error).__name__}: {message}"
    if isinstance(error, DivergedError):
        return Failure("diverged", message)
    if isinstance(error, EarlierError):
        return Failure("error", message)
    if isinstance(error, MachineError):
        return Failure("machine", message)
    if is_machine_fault(described):
        return Failure("machine", described)
    if isinstance(error, TooBigError):
        text = f"out of memory: {message}"
        return Failure("out_of_memory", text, demand=error.demand, batch_size=error.batch_size)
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


def may_be_the_paths(error: Exception) -> bool:
    """Whether a plainer path might not raise it. A machine, a file or the data would fail there."""
    return as_failure(error).cause == "error" and not isinstance(error, InputError)


def device_works(device: torch.device) -> bool:
    """After some CUDA errors, such as an illegal memory access, every later call fails too."""
    if device.type != "cuda":
        return True
    try:
        # Random, because a failed capture can leave the generator unusable as well.
        torch.rand(1, device=device).item()
    except RuntimeError as error:
        return isinstance(error, torch.OutOfMemoryError)
    return True
