"""Sets a Ray process up to train, and turns Ray's report of a dead worker into a failure."""

import torch

from orchestrator.cluster.capacity import Request
from orchestrator.store.failure import Failure
from trainers.worker import Worker


def make_worker(request: Request, device: torch.device, rank: int = 0) -> Worker:
    on_gpu = device.type == "cuda"
    # Beside a GPU the cores decode images. Without one they train.
    torch.set_num_threads(1 if on_gpu else request.cpus)
    given, loaders = request.resources, request.cpus if on_gpu else 0
    return Worker(
        device, rank, request.workers, loaders, given.precision, given.compile, given.pixel_cache
    )


def lost_worker(error: object) -> Failure:
    text = str(error).strip()
    # Ray's memory monitor says this when it kills a worker. It would kill the next one too.
    if "running low on memory" in text:
        return Failure("out_of_memory", "out of memory: Ray ended the worker to save its node")
    if "its node has died" in text or "node was terminated" in text:
        return Failure("lost", "its node was lost")
    if "died" in text or "health check" in text:
        return Failure("lost", "its worker died")
    return Failure("lost", f"its worker was lost: {text.rpartition(chr(10))[2][:300]}")
