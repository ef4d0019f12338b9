"""What each trial asks of the cluster, and how many trials some nodes hold."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from orchestrator.cluster.nodes import Node
from search_spaces.file.schema import Resources

# More decoding processes than this do not feed one GPU any faster.
_MAX_DEFAULT_CPUS = 8


@dataclass(frozen=True)
class Request:
    """What one trial asks Ray for: the study's `resources`, with their defaults filled in."""

    workers: int
    # Per worker.
    cpus: int
    gpus: float
    uses_train: bool
    resources: Resources

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's part, in Ray's terms."""
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def workers_on(self, nodes: Iterable[Node]) -> int:
        """How many workers fit. A worker cannot span nodes, nor a share span GPUs."""
        total = 0
        for node in nodes:
            fits = int(node.cpus // self.cpus)
            if self.gpus:
                fits = min(fits, int(node.gpus) * int(1 / self.gpus + 1e-9))
            total += fits
        return total

    def trials_on(self, nodes: Iterable[Node]) -> int:
        return self.workers_on(nodes) // self.workers

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{self.workers} worker(s) of {self.cpus} CPU(s){gpus}"


def shortfall(needed: Request | str, nodes: Collection[Node]) -> str:
    """What a trial needs, and what these nodes have."""
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return (
        f"a trial needs {needed}, but Ray has {cpus:g} CPU(s) and {gpus:g} GPU(s) "
        f"on {len(nodes)} node(s)"
    )


def uses_train(resources: Resources, has_gpus: bool) -> bool:
    """Whether trials run under Ray Train, whose start takes longer than a small trial runs."""
    if resources.launcher != "auto":
        return resources.launcher == "train"
    return resources.workers > 1 or (has_gpus if resources.gpus is None else resources.gpus == 1)


def make_request(resources: Resources, nodes: Iterable[Node]) -> Request:
    """Fill in the defaults, so that a worker fits beside each GPU of these nodes."""
    gpu_nodes = [node for node in nodes if node.gpus and node.cpus]
    gpus = float(bool(gpu_nodes)) if resources.gpus is None else resources.gpus
    cpus = resources.cpus or 1
    if resources.cpus is None and gpus and gpu_nodes:
        per_gpu = min(node.cpus / node.gpus for node in gpu_nodes)
        cpus = max(1, min(_MAX_DEFAULT_CPUS, int(per_gpu * gpus)))
    return Request(resources.workers, cpus, gpus, uses_train(resources, bool(gpu_nodes)), resources)
