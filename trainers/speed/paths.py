"""The paths that a worker can train on, from the plain one up to the tuned one."""

from dataclasses import replace
from typing import Literal

import torch

from trainers.worker import Worker

# Each path is named after what it adds to the one before.
Path = Literal["float32", "half precision", "torch.compile", "a CUDA graph"]
PATHS: tuple[Path, ...] = ("float32", "half precision", "torch.compile", "a CUDA graph")
PLAIN, HALF, COMPILED, GRAPH = PATHS


def paths_of(worker: Worker, is_replayable: bool) -> list[Path]:
    """Those that lead up to what the worker would use for a recipe, the plain one first."""
    used = (True, worker.dtype != torch.float32, worker.compiles, worker.replays and is_replayable)
    return [path for path, is_used in zip(PATHS, used, strict=True) if is_used]


def on_path(worker: Worker, path: Path) -> Worker:
    """The worker without whatever lies above this path. The two share their notices and pulse."""
    precision = "fp32" if path == PLAIN else worker.precision
    compiles = path in (COMPILED, GRAPH)
    return replace(worker, precision=precision, compile=compiles, graph=path == GRAPH)
