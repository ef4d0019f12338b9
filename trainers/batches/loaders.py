"""Processes that decode batches ahead of the network.

They are forked, so they share the data set's index and the pixel cache's mapping. Each hands its
batches over in an anonymous shared mapping, which is ordinary memory. PyTorch's `DataLoader` uses
/dev/shm instead, and waits for ever when that is full, as Docker's 64 MB soon are.
"""

import gc
import math
import mmap
import multiprocessing
import os
import pickle
import signal
import socket
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainers.errors import MachineError

Read = Callable[[NDArray[np.intp]], NDArray[np.uint8]]
# A loader that gives no batch for this long has stalled.
STALL_SECONDS = 300


def read_ahead(
    read: Read, batches: Sequence[NDArray[np.intp]], size: int, loaders: int, pinned: bool
) -> Iterator[Tensor]:
    """Each batch's images in order, as [B, size, size, 3]. The loaders take turns at them."""
    if not batches:
        return
    count = min(loaders, len(batches))
    with ExitStack() as cleanup:
        team = []
        for first in range(count):
            team.append(_Loader(read, batches[first::count], size))
            cleanup.callback(team[-1].end)
        # A thread copies each batch out, while the network works on the one before.
        copier = ThreadPoolExecutor(1)
        cleanup.callback(copier.shutdown, wait=False)

        def fetch(number: int) -> Future[Tensor]:
            shape = (len(batches[number]), size, size, 3)
            empty = torch.empty(shape, dtype=torch.uint8, pin_memory=pinned)
            return copier.submit(team[number % count].fill, empty)

        coming = fetch(0)
        for number in range(1, len(batches)):
            ready, coming = coming.result(), fetch(number)
            yield ready
        last = coming.result()
    # The loaders have ended by now: a caller that counts its batches never asks for another.
    yield last


class _Loader:
    """One process, and the slot in which it leaves a batch while it decodes the next."""

    def __init__(self, read: Read, batches: Sequence[NDArray[np.intp]], size: int) -> None:
        shape = (max(map(len, batches)), size, size, 3)
        self._slot = np.frombuffer(mmap.mmap(-1, math.prod(shape)), np.uint8).reshape(shape)
        self._parent = os.getpid()
        self._pipe, self._own_end = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(read, batches), daemon=True
        )
        self._process.start()
        self._own_end.close()

    def fill(self, batch: Tensor) -> Tensor:
        """Wait for the loader's next batch and copy it, or raise what reading it raised."""
        # Counted in seconds of waiting, so that a job that was suspended as a whole is not blamed.
        awaited = (self._pipe, self._process.sentinel)
        if not any(wait(awaited, timeout=1) for _ in range(STALL_SECONDS)):
            raise MachineError(
                f"{self._name} gave no batch for {STALL_SECONDS} s. The storage that holds the "
                "images may have stopped answering"
            )
        try:
            if not self._pipe.poll():
                raise EOFError
            failure = self._pipe.recv()
        except (EOFError, OSError):
            raise MachineError(f"{self._name} {self._how_it_ended()}") from None
        if failure is not None:
            error, trace = failure
            raise error from RuntimeError(f"in {self._name}:\n{trace}")
        np.copyto(batch.numpy(), self._slot[: len(batch)])
        # If it has died meanwhile, its next batch says so.
        with suppress(OSError):
            self._pipe.send(None)
        return batch

    def end(self) -> None:
        self._process.kill()
        # A process that waits on a dead file server may not end even now.
        self._process.join(timeout=5)

    @property
    def _name(self) -> str:
        return f"the image loader with pid {self._process.pid} on {socket.gethostname()}"

    def _how_it_ended(self) -> str:
        self._process.join(timeout=5)
        code = self._process.exitcode or 0
        if code == -signal.SIGKILL:
            return "was killed, perhaps because the node ran out of memory"
        return f"died: {signal.strsignal(-code)}" if code < 0 else "ended unexpectedly"

    def _work(self, read: Read, batches: Sequence[NDArray[np.intp]]) -> None:
        """What the forked process runs."""
        # The parent's garbage, such as CUDA tensors, must not be freed here.
        gc.freeze()
        # Ctrl-C reaches the whole process group, and the parent then ends its loaders.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for number, indices in enumerate(batches):
            try:
                pixels = read(indices)
            except Exception as error:
                self._own_end.send((_sendable(error), traceback.format_exc()))
                return
            if number and not self._slot_is_freed():
                return
            self._slot[: len(pixels)] = pixels
            self._own_end.send(None)
        self._slot_is_freed()

    def _slot_is_freed(self) -> bool:
        """Wait until the parent has copied the last batch. False if the parent is gone."""
        while not self._own_end.poll(1):
            if os.getppid() != self._parent:
                return False
        self._own_end.recv()
        return True


def _sendable(error: Exception) -> Exception:
    """The error itself, unless its class cannot be rebuilt in another process."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
