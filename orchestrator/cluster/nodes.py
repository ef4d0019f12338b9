"""The cluster's nodes, and how to send work to some and not to others."""

from collections.abc import Collection
from dataclasses import dataclass

import ray

_ID_LABEL = "ray.io/node-id"


@dataclass(frozen=True)
class Node:
    """A machine, or a pod, with what it offers to Ray."""

    id: str
    name: str
    cpus: float
    gpus: float = 0
    memory: float = 0
    """In bytes."""


def live_nodes() -> list[Node]:
    return [
        Node(
            node["NodeID"],
            f"{node['NodeManagerHostname']} ({node['NodeName']})",
            *(node["Resources"].get(key, 0) for key in ("CPU", "GPU", "memory")),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def own_node() -> str:
    """The id of the node that this process runs on."""
    return ray.get_runtime_context().get_node_id()


def only_on(node: str) -> dict[str, str]:
    """A label selector, as Ray's tasks, actors and placement groups take it."""
    return {_ID_LABEL: node}


def not_on(nodes: Collection[str]) -> dict[str, str]:
    return {_ID_LABEL: f"!in({','.join(sorted(nodes))})"} if nodes else {}
