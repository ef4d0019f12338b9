"""Runs a job, and those that the driver hands them after it, on a `TorchTrainer`'s workers."""

import re
import tempfile
from dataclasses import dataclass, replace
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from orchestrator.cluster.attempt import Attempt, lost_worker, run_rank
from orchestrator.cluster.handover import latest_attempt, next_attempt
from orchestrator.cluster.nodes import not_on
from orchestrator.cluster.process_group import meeting_point
from orchestrator.jobs.heartbeat import Channel
from orchestrator.jobs.job import Workspace
from orchestrator.store.failure import Failure
from trainers.speed.rehearsal import free_memory


class _JobFailedError(Exception):
    """Carries a failure out of a worker, where the original exception might not unpickle."""


class _NoRendezvous(Backend):
    """A Ray Train backend that starts no process group."""

    share_cuda_visible_devices = True


@dataclass
class _OwnRendezvousConfig(TorchConfig):
    """Leaves the process group to the workers, which first check their nodes."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def run_with_train(attempt: Attempt, workspace: Workspace, desk: str) -> Failure | None:
    """How the last of the trainer's attempts ended. Any failure makes an attempt the last."""
    request = attempt.request
    # Train gets a new folder each time, or it would silently resume an earlier run.
    with tempfile.TemporaryDirectory(prefix="fairsweep-", ignore_cleanup_errors=True) as scratch:
        trainer = TorchTrainer(
            _run_on_worker,
            train_loop_config={"attempt": attempt, "workspace": ray.put(workspace), "desk": desk},
            torch_config=_OwnRendezvousConfig(),
            # mypy sees the classes of Train's first version, which Ray replaces as it is imported.
            scaling_config=ray.train.ScalingConfig(  # type: ignore[call-arg]
                num_workers=request.workers,
                use_gpu=bool(request.gpus),
                resources_per_worker=request.bundle,
                label_selector=not_on(attempt.avoided) or None,
            ),
            run_config=ray.train.RunConfig(
                name=attempt.job.recipe.id,
                storage_path=scratch,
                # The driver records each failure, and decides where the trial goes on.
                failure_config=ray.train.FailureConfig(  # type: ignore[call-arg]
                    controller_failure_limit=0, max_preemption_failures=0
                ),
            ),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            latest = latest_attempt(desk, attempt.id)
            return _failure_of(error, Channel(workspace.files, latest, request.workers))
    return None


def _run_on_worker(config: dict[str, Any]) -> None:
    attempt, rank = config["attempt"], ray.train.get_context().get_world_rank()

    def agree_where_to_meet() -> str:
        return broadcast_from_rank_zero(meeting_point() if rank == 0 else "")

    meet = agree_where_to_meet if attempt.request.workers > 1 else None
    workspace, device = ray.get(config["workspace"]), get_device()
    while attempt is not None:
        if failure := run_rank(attempt, workspace, device, rank, meet):
            raise _JobFailedError(failure)
        if device.type == "cuda":
            free_memory(device)
        # The process group lasts, so the workers need not meet again.
        attempt, meet = next_attempt(config["desk"], attempt), None


def _failure_of(error: Exception, channel: Channel) -> Failure:
    """The first cause. When one rank fails, the others only lose their connection to it."""
    errors: dict[int, Exception] = getattr(error, "worker_failures", {})
    reported = {rank: e.args[0] for rank, e in errors.items() if isinstance(e, _JobFailedError)}
    dead = errors.keys() - reported.keys()
    for failure in reported.values():
        if failure.nodes or failure.steps_down or (not failure.is_machines and not dead):
            return failure
    # Train ends the group at the first error, so it may never have heard of the rank that died.
    heartbeats = channel.heartbeats()
    suspects = dead or heartbeats.keys() - reported.keys() or heartbeats.keys()
    nodes = sorted({heartbeats[rank].node for rank in suspects if rank in heartbeats})
    if reported and not dead:
        return Failure(
            "machine", _without_torchs_advice(next(iter(reported.values()))), nodes=nodes
        )
    return replace(lost_worker(errors[min(dead)] if dead else error), nodes=nodes)


def _without_torchs_advice(failure: Failure) -> str:
    """A broken connection in a few words. The trial's log has the whole error."""
    cause = re.sub(r"\[/\S+\] ", "", failure.message).partition(". ")[0]
    return f"its workers lost touch ({cause.removeprefix('RuntimeError: ')[:200]})"
