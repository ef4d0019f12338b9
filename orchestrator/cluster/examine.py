"""The thorough check of each node: a real worker starts there, and does all that a trial would."""

import math
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch
from torch import distributed

from analysis.errors import reason_of
from orchestrator.cluster.attempt import make_worker
from orchestrator.cluster.capacity import Request
from orchestrator.cluster.nodes import Node, only_on
from orchestrator.cluster.preflight import last_line, probe_in
from orchestrator.cluster.process_group import join_group, meeting_point
from orchestrator.console import format_bytes
from orchestrator.jobs import node_checks
from orchestrator.jobs.faults import as_failure
from orchestrator.jobs.job import Workspace
from orchestrator.jobs.trial_steps import Sample, time_sample
from trainers.memory import shared_memory_needed

_SECONDS_TO_START, _SECONDS_TO_MEET = 120, 60
_SHARED_MEMORY = Path("/dev/shm")
_ALL_REDUCED_VALUES = 1 << 22


@dataclass(frozen=True)
class Finding:
    """The result of one check."""

    is_good: bool
    text: str


Findings = dict[str, Finding]


@dataclass
class _Place:
    """One worker's place on a node."""

    node: Node
    examiner: Any
    findings: Findings = field(default_factory=dict)

    @property
    def is_good(self) -> bool:
        return all(finding.is_good for finding in self.findings.values())


def examine(
    nodes: Sequence[Node],
    request: Request,
    needs: node_checks.Needs,
    workspace: Workspace,
    sample: Sample | None,
) -> dict[Node, Findings]:
    """The findings for each node that can hold a worker, by the name of the check."""
    actor = ray.remote(num_cpus=request.cpus, num_gpus=math.ceil(request.gpus))(_Examiner)
    places = [
        _Place(node, actor.options(label_selector=only_on(node.id)).remote(request, workspace))
        for node in _spread(nodes, request)
    ]
    try:
        with probe_in(workspace.files) as probe:
            answers = [place.examiner.alone.remote(needs, probe) for place in places]
            _collect(places, answers, "worker", _SECONDS_TO_START)
        _in_teams([place for place in places if place.is_good], request, sample)
    finally:
        for place in places:
            ray.kill(place.examiner)
    found: dict[Node, Findings] = {}
    # Of a node's several places, one with a problem speaks for it.
    for place in sorted(places, key=lambda place: place.is_good):
        found.setdefault(place.node, place.findings)
    return {node: found[node] for node in nodes if node in found}


def _spread(nodes: Sequence[Node], request: Request) -> list[Node]:
    """A place on each node, or on each of its GPUs, and at least enough for one trial."""
    fits = {node: request.workers_on([node]) for node in nodes}
    if request.gpus:
        return [node for node in nodes for _ in range(min(fits[node], int(node.gpus)))]
    layers = [[n for n in nodes if fits[n] > level] for level in range(max(fits.values()))]
    return [node for layer in layers for node in layer][: max(len(layers[0]), request.workers)]


def _in_teams(places: Sequence[_Place], request: Request, sample: Sample | None) -> None:
    """Teams of one trial's size run side by side. Places that are left over then borrow others."""
    size = request.workers
    teams = [places[start : start + size] for start in range(0, len(places) - size + 1, size)]
    with ThreadPoolExecutor(max(1, len(teams))) as threads:
        list(threads.map(lambda team: _together(team, request, sample), teams))
    taken = size * len(teams)
    last = [*places[taken:], *(place for place in places[:taken] if place.is_good)][:size]
    if places[taken:] and len(last) == size:
        _together(last, request, sample)


def _together(team: Sequence[_Place], request: Request, sample: Sample | None) -> None:
    """The checks that take all of one trial's workers."""
    if len(team) > 1:
        point = team[0].examiner.meeting_point.remote()
        answers = [place.examiner.all_reduce.remote(point, rank) for rank, place in enumerate(team)]
        _collect(team, answers, "all-reduce", 2 * _SECONDS_TO_MEET)
    if sample is not None and all(place.is_good for place in team):
        answers = [place.examiner.steps.remote(sample) for place in team]
        _collect(team, answers, "steps", 60 * request.resources.stall_minutes)


def _collect(places: Sequence[_Place], answers: Sequence[Any], check: str, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for place, answer in zip(places, answers, strict=True):
        try:
            place.findings |= ray.get(answer, timeout=max(0.1, deadline - time.monotonic()))
        except ray.exceptions.GetTimeoutError:
            hint = ". Other jobs may be using this node" if check == "worker" else ""
            place.findings[check] = Finding(False, f"no answer in {seconds:g} seconds{hint}")
        except ray.exceptions.RayError as error:
            place.findings[check] = Finding(False, last_line(error))


class _Examiner:
    """A Ray actor with one worker's resources."""

    def __init__(self, request: Request, workspace: Workspace) -> None:
        self._request, self._workspace, self._rank = request, workspace, 0
        self._device = torch.device("cuda:0" if request.gpus else "cpu")

    def alone(self, needs: node_checks.Needs, probe: str) -> Findings:
        files = self._workspace.files
        findings = {
            "data": _finding(node_checks.input_problems(needs), "every set and plug-in is there"),
            "output": _finding(node_checks.output_problems(files, probe), "read and written"),
            "GPU": Finding(True, "not used"),
            "shared memory": self._shared_memory(),
        }
        if self._request.gpus:
            problems = node_checks.gpu_problems(self._device)
            name = "" if problems else torch.cuda.get_device_name(self._device)
            findings["GPU"] = _finding(problems, name)
        if self._request.workers == 1:
            findings["all-reduce"] = Finding(True, "not needed by one worker")
        return findings

    def meeting_point(self) -> str:
        return meeting_point()

    def all_reduce(self, meeting_at: str, rank: int) -> Findings:
        self._rank, count = rank, self._request.workers
        try:
            if distributed.is_initialized():
                distributed.destroy_process_group()
            worker = make_worker(self._request, self._device, rank)
            join_group(worker, meeting_at, timedelta(seconds=_SECONDS_TO_MEET))
            # The first also waits for the other ranks, so the second is timed.
            for _ in range(2):
                values = torch.full([_ALL_REDUCED_VALUES], rank + 1.0, device=self._device)
                began = time.perf_counter()
                distributed.all_reduce(values)
                is_right = bool((values == count * (count + 1) / 2).all())
        except RuntimeError as error:
            return {"all-reduce": Finding(False, reason_of(error, 300))}
        speed = format_bytes(values.nbytes / (time.perf_counter() - began))
        text = f"among {count} workers, at {speed} a second" if is_right else "gave a wrong sum"
        return {"all-reduce": Finding(is_right, text)}

    def steps(self, sample: Sample) -> Findings:
        try:
            worker = make_worker(self._request, self._device, self._rank)
            return {"steps": Finding(True, time_sample(sample, self._workspace, worker))}
        except Exception as error:
            return {"steps": Finding(False, f"{sample.name} failed: {as_failure(error).message}")}

    def _shared_memory(self) -> Finding:
        free = shutil.disk_usage(_SHARED_MEMORY).free if _SHARED_MEMORY.is_dir() else 0
        if not (advised := shared_memory_needed(self._request.workers, bool(self._request.gpus))):
            return Finding(True, f"{format_bytes(free)} free, and trials need none")
        # Whether it is really too little shows in the all-reduce.
        advice = f". Give NCCL {format_bytes(advised)}, as with `docker run --shm-size 2g`"
        return Finding(True, f"{format_bytes(free)} free{advice if free < advised else ''}")


def _finding(problems: Sequence[str], otherwise: str) -> Finding:
    return Finding(not problems, "; ".join(problems) or otherwise)
