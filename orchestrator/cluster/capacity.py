"""What each job asks of the cluster, and how many jobs the cluster holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ray

from analysis.errors import InputError
from search_spaces.schema import Resources
from trainers.worker import Precision

Node = Mapping[str, float]
# More decoding processes than this do not feed one GPU any faster.
_MAX_DEFAULT_CPUS = 8


@dataclass(frozen=True)
class Request:
    workers: int
    # Per worker.
    cpus: int
    gpus: float
    uses_train: bool
    precision: Precision

    def workers_on(self, nodes: Sequence[Node]) -> int:
        """How many workers fit. A worker cannot span nodes, nor a share span GPUs."""
        total = 0
        for node in nodes:
            fits = int(node.get("CPU", 0) // self.cpus)
            if self.gpus:
                fits = min(fits, int(node.get("GPU", 0)) * int(1 / self.gpus + 1e-9))
            total += fits
        return total

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{self.workers} worker(s) of {self.cpus} CPU(s){gpus}"


def live_nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def make_request(resources: Resources, nodes: Sequence[Node]) -> Request:
    """Fill in the defaults from the nodes, and refuse what they can never hold."""
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    gpus = float(bool(gpu_nodes)) if resources.gpus is None else resources.gpus
    cpus = resources.cpus or 1
    if resources.cpus is None and gpus and gpu_nodes:
        per_gpu = min(node.get("CPU", 0) / node["GPU"] for node in gpu_nodes)
        cpus = max(1, min(_MAX_DEFAULT_CPUS, int(per_gpu * gpus)))
    # A TorchTrainer takes over 20 s to start, which is longer than a small trial runs.
    by_size = resources.workers > 1 or gpus == 1
    uses_train = by_size if resources.launcher == "auto" else resources.launcher == "train"
    request = Request(resources.workers, cpus, gpus, uses_train, resources.precision)
    if request.workers_on(nodes) < request.workers:
        cpu_total, gpu_total = (sum(node.get(key, 0) for node in nodes) for key in ("CPU", "GPU"))
        raise InputError(
            f"resources: a trial needs {request}, but Ray has {cpu_total:g} CPU(s) and "
            f"{gpu_total:g} GPU(s) on {len(nodes)} node(s)"
        )
    return request
