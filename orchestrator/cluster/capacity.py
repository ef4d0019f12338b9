"""What each job asks of the cluster, and how many jobs the cluster holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ray
from ray._private import state

from analysis.errors import InputError
from search_spaces.file.schema import Resources

Node = Mapping[str, float]
# More decoding processes than this do not feed one GPU any faster.
_MAX_DEFAULT_CPUS = 8
_MANY_NODES = 1000


@dataclass(frozen=True)
class Request:
    """What one trial asks Ray for: the study's `resources`, with their defaults filled in."""

    workers: int
    # Per worker.
    cpus: int
    gpus: float
    uses_train: bool
    resources: Resources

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


def possible_nodes() -> list[Node]:
    """The nodes that the cluster's autoscaler may start, if it has one that says."""
    config = state.state.get_cluster_config()
    return [
        dict(group.resources)
        for group in (config.node_group_configs if config else ())
        for _ in range(_MANY_NODES if group.max_count < 0 else min(group.max_count, _MANY_NODES))
    ]


def uses_train(resources: Resources, has_gpus: bool) -> bool:
    """Whether trials run under Ray Train, whose start takes longer than a small trial runs."""
    if resources.launcher != "auto":
        return resources.launcher == "train"
    return resources.workers > 1 or (has_gpus if resources.gpus is None else resources.gpus == 1)


def make_request(
    resources: Resources, live: Sequence[Node], possible: Sequence[Node] = ()
) -> Request:
    """Fill in the defaults from the nodes, and refuse what they can never hold."""
    nodes = [*live, *possible]
    gpu_nodes = [node for node in nodes if node.get("GPU")]
    gpus = float(bool(gpu_nodes)) if resources.gpus is None else resources.gpus
    cpus = resources.cpus or 1
    if resources.cpus is None and gpus and gpu_nodes:
        per_gpu = min(node.get("CPU", 0) / node["GPU"] for node in gpu_nodes)
        cpus = max(1, min(_MAX_DEFAULT_CPUS, int(per_gpu * gpus)))
    request = Request(
        resources.workers, cpus, gpus, uses_train(resources, bool(gpu_nodes)), resources
    )
    fits = max(request.workers_on(live), request.workers_on(possible)) >= request.workers
    if not fits and not resources.wait_for_nodes:
        most = max(live, possible, key=lambda some: sum(node.get("CPU", 0) for node in some))
        cpu_total, gpu_total = (sum(node.get(key, 0) for node in most) for key in ("CPU", "GPU"))
        raise InputError(
            f"resources: a trial needs {request}, but Ray has {cpu_total:g} CPU(s) and "
            f"{gpu_total:g} GPU(s) on {len(most)} node(s){'' if most is live else ' at most'}"
        )
    return request
