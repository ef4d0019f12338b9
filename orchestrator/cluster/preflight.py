"""Checks every node that may train, before a sweep starts anything on it."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import ray

from analysis.credentials import without_credentials
from analysis.errors import InputError, name_some
from analysis.io.permissions import make_folder
from orchestrator.cluster.capacity import Request
from orchestrator.cluster.nodes import Node, live_nodes, only_on, own_node
from orchestrator.jobs import node_checks
from orchestrator.store.files import Files

_SECONDS_TO_ANSWER = 300
# What is wrong with a node's paths or software, and what with its hardware.
_Problems = tuple[list[str], list[str]]


def unfit_nodes(
    nodes: Sequence[Node], request: Request, needs: node_checks.Needs, files: Files
) -> dict[str, str]:
    """The nodes with faulty hardware, by id, each with its problem.

    It refuses to go on if the others cannot hold a trial, or if a node lacks a path: that is a
    mistake in the set-up, which would leave most of a cluster unused.
    """
    candidates = [node for node in nodes if request.workers_on([node])]
    check, on_gpus = ray.remote(num_cpus=0, max_retries=0)(_problems), bool(request.gpus)
    found: dict[Node, _Problems] = {
        node: ([], _hardware(on_gpus)) for node in candidates if node.id == own_node()
    }
    if others := [node for node in candidates if node not in found]:
        with probe_in(files) as probe:
            answers = [
                check.options(label_selector=only_on(node.id)).remote(needs, files, probe, on_gpus)
                for node in others
            ]
            deadline = time.monotonic() + _SECONDS_TO_ANSWER
            for node, answer in zip(others, answers, strict=True):
                found[node] = _wait_for(answer, node, deadline)
    if set_up := _describe({node: problems for node, (problems, _) in found.items()}):
        raise InputError(
            f"{set_up}. Every node needs the same paths: use a shared folder, or S3 for the output."
        )
    faulty = {node: problems for node, (_, problems) in found.items() if problems}
    if not request.trials_on(node for node in candidates if node not in faulty):
        hint = " `resources.gpus: 0` trains on CPUs." if on_gpus else ""
        raise InputError(f"{_describe(faulty)}. No other nodes can hold {request}.{hint}")
    return {node.id: "; ".join(problems) for node, problems in faulty.items()}


@contextmanager
def probe_in(files: Files) -> Iterator[str]:
    """The name of a new file in the output, for the nodes to look for."""
    if files.local_path is not None:
        # As a sweep would make it: its permissions decide who may read embeddings.
        make_folder(files.local_path)
    files.write(probe := f".probe-{uuid.uuid4().hex[:8]}", b"")
    try:
        yield probe
    finally:
        files.delete(probe)


def last_line(error: object) -> str:
    """Ray's errors are tracebacks, which end with the cause."""
    return without_credentials(str(error).strip().rpartition("\n")[2])[:300]


def _problems(needs: node_checks.Needs, files: Files, probe: str, on_gpus: bool) -> _Problems:
    paths = node_checks.output_problems(files, probe) + node_checks.input_problems(needs)
    return paths, _hardware(on_gpus)


def _hardware(on_gpus: bool) -> list[str]:
    return node_checks.gpu_problems() if on_gpus else []


def _wait_for(answer: Any, node: Node, deadline: float) -> _Problems:
    while not ray.wait([answer], timeout=1)[0]:
        # Ray would keep the task waiting for a node that has gone. That one trains nothing either.
        is_gone = node not in live_nodes()
        if is_gone or time.monotonic() > deadline:
            ray.cancel(answer, force=True)
            return [], [] if is_gone else [f"did not answer in {_SECONDS_TO_ANSWER} seconds"]
    try:
        return ray.get(answer)
    except (
        ray.exceptions.NodeDiedError,
        ray.exceptions.TaskUnschedulableError,
        ray.exceptions.WorkerCrashedError,
    ):
        return [], []
    except ray.exceptions.RayError as error:
        return [f"cannot run fairsweep ({last_line(error)})"], []


def _describe(problems_by_node: Mapping[Node, Sequence[str]]) -> str:
    nodes = defaultdict(list)
    for node, problems in problems_by_node.items():
        for problem in problems:
            nodes[problem].append(node.name)
    return "; ".join(
        f"{'node' if len(names) == 1 else 'each of the nodes'} {name_some(names)} {problem}"
        for problem, names in nodes.items()
    )
