"""Hands out the plan's jobs, and takes in what they did."""

import logging
import time
from dataclasses import replace

from orchestrator.job import Job
from orchestrator.plan import Trial
from orchestrator.progress import Progress
from orchestrator.schedule import Schedule
from orchestrator.search import propose
from orchestrator.store.records import Proposal
from orchestrator.store.trial_folder import Failure
from orchestrator.tracking.tracker import Tracker

_SECONDS_BETWEEN_LOOKS = 1.0

log = logging.getLogger("fairsweep")


class Dispatcher:
    def __init__(self, schedule: Schedule, tracker: Tracker, progress: Progress) -> None:
        self._schedule, self._records = schedule, schedule.records
        self._tracker, self._progress = tracker, progress
        self._running: dict[str, Trial] = {}
        self._next_look = 0.0
        self._replan()

    def next_job(self) -> Job | None:
        while not (ready := self._not_running(self._ready)):
            if (entry := self._plan.next_search()) is None:
                if ready := self._not_running(self._plan.ready_ahead()):
                    break
                return None
            values = propose(self._plan, entry)
            recipe = entry.cell.recipe(values, self._schedule.study.search_seed)
            # The recipe may have been trained already, in which case the loop goes on.
            self._records.add_proposal(Proposal(entry.cell.key, values, recipe.id))
            self._replan()
        trial = ready[0]
        self._records.folder(trial.recipe.id).write_recipe(trial.recipe, {"name": trial.name})
        self._running[trial.recipe.id] = trial
        self._progress.started(trial)
        self._tracker.update(self._plan, self._running)
        return trial.job

    def job_ended(self, job: Job, failure: Failure | None) -> None:
        started = self._running.pop(job.recipe.id)
        self._records.refresh(job.recipe.id)
        if failure is not None:
            self._record_failure(job, failure)
        self._replan()
        if failure is None and self._schedule.again(started).job == job:
            # Without this the job would be handed out for ever.
            message = f"the worker's files did not reach {self._records.files.describe()}"
            self._record_failure(job, failure := Failure("error", message))
            self._replan()
        self._progress.ended(self._schedule.again(started), failure)

    def tick(self) -> None:
        """Look for the epochs that running jobs have finished."""
        started = time.monotonic()
        if started < self._next_look:
            return
        advanced = False
        for trial_id, trial in self._running.items():
            before = len(self._records[trial_id].epochs)
            epochs = self._records.refresh(trial_id).epochs
            if len(epochs) != before:
                advanced = True
                self._progress.advanced(trial, epochs)
        if advanced:
            self._replan()
        # Less often where looking is slow, as with many jobs on an object store.
        self._next_look = started + max(_SECONDS_BETWEEN_LOOKS, 20 * (time.monotonic() - started))

    def _not_running(self, trials: list[Trial]) -> list[Trial]:
        return [trial for trial in trials if trial.recipe.id not in self._running]

    def _record_failure(self, job: Job, failure: Failure) -> None:
        try:
            failure = replace(failure, invocation=self._schedule.invocation, time=time.time())
            self._records.add_failure(job.recipe.id, failure)
        except OSError as error:
            log.warning(f"Cannot record a failure in {self._records.files.describe()}: {error}")

    def _replan(self) -> None:
        self._plan = self._schedule.plan()
        self._ready = self._plan.ready()
        self._progress.remaining(self._plan.runs_left(besides=self._running))
        self._tracker.update(self._plan, self._running)
