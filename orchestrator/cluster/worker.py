"""Sets a Ray process up to train."""

import torch

from orchestrator.cluster.capacity import Request
from trainers.worker import Worker


def make_worker(request: Request, device: torch.device, rank: int = 0) -> Worker:
    on_gpu = device.type == "cuda"
    # Beside a GPU the cores decode images. Without one they train.
    torch.set_num_threads(1 if on_gpu else request.cpus)
    # Shapes are fixed, so the search for the fastest convolutions is paid once.
    torch.backends.cudnn.benchmark = True
    return Worker(device, rank, request.workers, request.cpus if on_gpu else 0, request.precision)
