"""Runs a job on the workers of a Ray Train `TorchTrainer`."""

import tempfile
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from torch import distributed

from orchestrator.cluster.capacity import Request
from orchestrator.cluster.worker_setup import lost_worker, make_worker
from orchestrator.jobs.faults import as_failure
from orchestrator.jobs.job import Job, Workspace
from orchestrator.jobs.run import run_job
from orchestrator.store.failure import Failure


class _JobFailedError(Exception):
    """Carries a failure out of a worker, where the original exception might not unpickle."""


class _NoRendezvous(Backend):
    """A Ray Train backend that starts no process group."""

    share_cuda_visible_devices = True


@dataclass
class _FileRendezvousConfig(TorchConfig):
    """Leaves the process group to the workers. Train's own store listens on every interface."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


def run_with_train(job: Job, workspace: Workspace, request: Request) -> Failure | None:
    # A cluster on loopback is one machine, whose workers can meet through a file.
    by_file = request.workers == 1 or ray.util.get_node_ip_address() in ("127.0.0.1", "::1")
    # Train gets a new folder each time, or it would silently resume an earlier run.
    with tempfile.TemporaryDirectory(prefix="fairsweep-", ignore_cleanup_errors=True) as scratch:
        trainer = TorchTrainer(
            _run_on_worker,
            train_loop_config={
                "job": job,
                "workspace": ray.put(workspace),
                "request": request,
                "rendezvous": f"file://{scratch}/rendezvous" if by_file else None,
            },
            torch_config=_FileRendezvousConfig() if by_file else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=request.workers,
                use_gpu=bool(request.gpus),
                resources_per_worker={"CPU": request.cpus}
                | ({"GPU": request.gpus} if request.gpus else {}),
            ),
            run_config=ray.train.RunConfig(name=job.recipe.id, storage_path=scratch),
        )
        try:
            trainer.fit()
        except ray.train.TrainingFailedError as error:
            return _failure_of(error)
    return None


def _run_on_worker(config: dict[str, Any]) -> None:
    context, request = ray.train.get_context(), config["request"]
    worker = make_worker(request, get_device(), context.get_world_rank())
    if config["rendezvous"] and worker.count > 1:
        distributed.init_process_group(
            "nccl" if request.gpus else "gloo",
            init_method=config["rendezvous"],
            # As on a cluster. The others wait while the first worker scores validation.
            timeout=timedelta(seconds=TorchConfig.timeout_s),
            rank=worker.rank,
            world_size=worker.count,
        )
    try:
        run_job(config["job"], ray.get(config["workspace"]), worker)
    except Exception as error:
        raise _JobFailedError(as_failure(error)) from None


def _failure_of(error: Exception) -> Failure:
    causes = list(getattr(error, "worker_failures", {}).values())
    failures = [cause.args[0] for cause in causes if isinstance(cause, _JobFailedError)]
    if failures and len(failures) == len(causes):
        return failures[0]
    return lost_worker(next((c for c in causes if not isinstance(c, _JobFailedError)), error))
