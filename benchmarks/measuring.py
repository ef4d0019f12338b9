"""Time and memory. Importing this loads no torch, which would count towards the memory."""

import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Result = TypeVar("Result")
# Some work, and the training steps that one call of it takes.
Work = tuple[Callable[[], object], int]


def clocks() -> NDArray[np.float64]:
    """Seconds on the wall, and of this process's CPU time."""
    return np.array([time.perf_counter(), time.process_time()])


def peak_bytes() -> int:
    # Not ru_maxrss, which a new process inherits from its parent.
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def seconds(work: Callable[[], object], repeats: int, device: str) -> float:
    """For one of these calls, with all that it queued on the device."""
    import torch

    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - start) / repeats


class Rounds:
    """Seconds a step. The rows take turns, so that a busy spell on the machine slows them all."""

    def __init__(self, rows: Mapping[str, Work], rounds: int, steps: int, device: str) -> None:
        """In each round, each row takes at least `steps`."""
        self.times: dict[str, list[float]] = {name: [] for name in rows}
        for _ in range(rounds):
            for name, (work, own_steps) in rows.items():
                self.times[name].append(seconds(work, -(-steps // own_steps), device) / own_steps)

    def median(self, name: str) -> float:
        return statistics.median(self.times[name])

    def ratio(self, above: str, below: str) -> str:
        """The median of each round's, and their range."""
        ratios = np.divide(self.times[above], self.times[below])
        return f"{np.median(ratios):9.2f} ({ratios.min():.2f} to {ratios.max():.2f})"
