"""Runs jobs as the trials of a fresh Ray Tune `Tuner`.

Tune places and watches the jobs, and decides nothing: its searcher hands out whatever the
dispatcher has next. Its own snapshots are never restored, because they lag behind the records.
"""

import gc
import logging
import tempfile
import time
from pathlib import Path
from typing import Any, Protocol

import torch
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.progress_reporter import TrialProgressCallback

from orchestrator.cluster.capacity import (
    Request,
    live_nodes,
    make_request,
    possible_nodes,
    uses_train,
)
from orchestrator.cluster.connect import connect, environment, is_private
from orchestrator.cluster.preflight import check_nodes
from orchestrator.cluster.worker_setup import lost_worker, make_worker
from orchestrator.jobs.faults import as_failure
from orchestrator.jobs.job import Job, Workspace
from orchestrator.jobs.run import run_job
from orchestrator.store.failure import Failure
from search_spaces.study import Study

_TUNE_SETTINGS = {
    # The newer output prints a banner even when told to be silent.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # The searcher limits how many run at once, and follows the cluster as it changes.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}
_SECONDS_BETWEEN_COUNTS = 2

log = logging.getLogger("fairsweep")


class JobSource(Protocol):
    """What Tune needs of the `Dispatcher`."""

    def next_job(self) -> Job | None:
        """A job to start now, or None if there is none until a running one ends."""

    def job_ended(self, job: Job, failure: Failure | None) -> None: ...

    def tick(self) -> None:
        """Called several times a second."""


def run_jobs(dispatcher: JobSource, workspace: Workspace, study: Study) -> None:
    """Run until the dispatcher has no job and none is running."""
    private, resources = is_private(), study.resources
    with (
        connect(needs_dashboard=uses_train(resources, torch.cuda.device_count() > 0)),
        environment(_TUNE_SETTINGS),
        tempfile.TemporaryDirectory(prefix="fairsweep-", ignore_cleanup_errors=True) as scratch,
    ):
        for noisy in ("ray", "ray.tune", "ray.train"):
            logging.getLogger(noisy).setLevel(logging.CRITICAL)
        request = make_request(resources, live_nodes(), possible_nodes())
        check_nodes(study, workspace.files, request)
        bridge = _Bridge(dispatcher, request)
        log.info(
            f"Running {bridge.slots()} trial(s) at a time on {'this machine' if private else 'Ray'}"
            f", each on {request}{' under Ray Train' if request.uses_train else ''}."
        )
        # Under Train, Tune's actor only waits, but Tune needs a resource request that is not empty.
        needs = {"cpu": 0.0, "memory": 1 << 20} if request.uses_train else {"cpu": request.cpus}
        needs |= {} if request.uses_train else {"gpu": request.gpus}
        trainable = tune.with_parameters(_trial, workspace=workspace, request=request)
        tune.Tuner(
            tune.with_resources(trainable, needs),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(bridge),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="jobs", storage_path=scratch, verbose=0, callbacks=[_Watcher(bridge)]
            ),
        ).fit()


def _trial(config: dict[str, Any], workspace: Workspace, request: Request) -> dict[str, Any]:
    """Tune's trainable: runs one job in this actor, or under Ray Train."""
    job = config["job"]
    if request.uses_train:
        from orchestrator.cluster.train import run_with_train

        return {"failure": run_with_train(job, workspace, request)}
    try:
        run_job(
            job, workspace, make_worker(request, torch.device("cuda" if request.gpus else "cpu"))
        )
    # Returned, not raised: Tune would discard the actor, and a new one takes seconds to start.
    except Exception as error:
        return {"failure": as_failure(error)}
    finally:
        if request.gpus:
            # A compiled block refers to itself, so only the collector frees its weights.
            gc.collect()
            torch.cuda.empty_cache()
    return {"failure": None}


class _Bridge:
    """The state that the searcher and the watcher share: which Tune trial runs which job."""

    def __init__(self, dispatcher: JobSource, request: Request) -> None:
        self.dispatcher, self._request = dispatcher, request
        self.jobs: dict[str, Job] = {}
        self._slots, self._had_room, self._recount_at = 0, True, 0.0

    def slots(self) -> int:
        """How many jobs may run or wait at once. More would be proposed without recent results."""
        if time.monotonic() >= self._recount_at:
            self._recount_at = time.monotonic() + _SECONDS_BETWEEN_COUNTS
            live, possible = (
                self._request.workers_on(nodes) // self._request.workers
                for nodes in (live_nodes(), possible_nodes())
            )
            if not live and self._had_room:
                log.info(f"Waiting for nodes that can hold {self._request}.")
            self._had_room = live > 0
            # An autoscaler adds nodes only for jobs that wait, so ask for twice what fits now.
            self._slots = max(1, live, min(possible, 2 * live))
        return self._slots

    def __reduce__(self) -> tuple[type, tuple[()]]:
        # Tune pickles its searcher and callbacks into snapshots that nothing reads.
        return type(None), ()


class _Searcher(tune.search.Searcher):
    """Gives Tune the dispatcher's next job as a trial's configuration, while there is room."""

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge

    def suggest(self, trial_id: str) -> Any:
        bridge = self._bridge
        if len(bridge.jobs) < bridge.slots() and (job := bridge.dispatcher.next_job()):
            bridge.jobs[trial_id] = job
            return {"job": job}
        return None if bridge.jobs else self.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The watcher reports this, since only it is told why a trial failed."""

    def save(self, checkpoint_path: str) -> None:
        """The records are the searcher's state."""


class _Watcher(TrialProgressCallback):
    """Takes the place of Tune's own callback of this class, which prints each trial's end."""

    def __init__(self, bridge: _Bridge) -> None:
        super().__init__()
        self._bridge = bridge
        self._ended: dict[str, Failure | None] = {}

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self._ended[trial.trial_id] = trial.last_result["failure"]

    def on_trial_error(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        # `trial.get_error` reads a copy that Tune has not made yet.
        file = Path(trial.error_file or "")
        reason = file.read_text() if file.is_file() else "no reason given"
        self._ended.setdefault(trial.trial_id, lost_worker(reason))

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        # Only here does an exception end the sweep. In the two above, Tune would swallow it.
        while self._ended:
            trial_id, failure = self._ended.popitem()
            if job := self._bridge.jobs.pop(trial_id, None):
                self._bridge.dispatcher.job_ended(job, failure)
        self._bridge.dispatcher.tick()
