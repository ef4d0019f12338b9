"""Hands the plan's jobs to Ray one at a time, and records how each ended."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from analysis.errors import ClusterError, InputError
from orchestrator.console import format_bytes
from orchestrator.jobs.job import Job
from orchestrator.jobs.job_progress import JobProgress
from orchestrator.outputs.status_file import write_status
from orchestrator.planning import eviction, time_cap
from orchestrator.planning.cpu_guard import refuse_days_on_cpus
from orchestrator.planning.plan import CellPlan, Trial
from orchestrator.planning.planner import Planner
from orchestrator.planning.search import propose
from orchestrator.store.failure import RECIPE_CAUSES, Failure
from orchestrator.store.records import Proposal
from orchestrator.sweep_progress import Progress
from orchestrator.time_left import running_trial, study_seconds_left
from orchestrator.tracking.live import study_point
from orchestrator.tracking.tracker import Tracker
from trainers.pulse import TRAINING

# Trials in a row that the machines must defeat, before the sweep takes them all for broken.
_DEFEATS_UNTIL_STOP = 3

log = logging.getLogger("fairsweep")


class _Chore:
    """Periodic work, spaced out so that it takes about a twentieth of the driver's time."""

    def __init__(self, work: Callable[[], None], seconds: float) -> None:
        self._work, self._seconds, self._due = work, seconds, 0.0
        self._last_took = 0.0

    def run_if_due(self) -> None:
        if (started := time.monotonic()) < self._due:
            return
        try:
            self._work()
        # The next round tries again, and a job reports a store that stays out of reach.
        except OSError as error:
            log.debug(error)
        # One slow round, as the first is with its cold caches, does not put off the next.
        took = time.monotonic() - started
        usual, self._last_took = min(took, self._last_took), took
        # Not for too long, though: writing the status is also how a lost output is noticed.
        self._due = started + max(self._seconds, min(60, 20 * usual))


class Dispatcher:
    """The driver's event loop: Tune asks it for jobs, and tells it when they end.

    It is the only writer of proposals and failures. After each change to the records it asks the
    `Planner` for a new plan, and passes that on to MLflow and the progress display.
    """

    def __init__(self, planner: Planner, tracker: Tracker, progress: Progress) -> None:
        self._planner, self._records = planner, planner.records
        self._tracker, self._progress = tracker, progress
        self._running: dict[str, Trial] = {}
        self._job_progress: dict[str, JobProgress] = {}
        self._at_a_time = 1
        self._seconds_left: float | None = None
        self._chores = [
            _Chore(self._look_for_epochs, 1),
            _Chore(self.show_progress, 1),
            _Chore(self._write_status, 3),
            _Chore(tracker.update_fronts, 10),
        ]
        self._warned_of_limit, self._granted_share = False, 0.0
        # The trials that machines or files have failed for good, since a job last succeeded.
        self._defeated: list[Trial] = []
        self._replan()

    def check_cpus_suffice(self, trials_at_a_time: int, cores_each: int) -> None:
        refuse_days_on_cpus(self._plan, trials_at_a_time, cores_each)

    def next_job(self) -> Job | None:
        while not (trial := self._first_idle(self._plan.ready())):
            if (entry := self._plan.next_search()) is None:
                trial = self._first_idle(self._plan.ready_ahead())
                break
            # The recipe may have been trained already, in which case the loop goes on.
            self._extend_search(entry)
        if trial is None:
            return None
        self._records.start(trial.recipe, trial.name, trial.goal if trial.role == "search" else 0)
        self._running[trial.recipe.id] = trial
        self._progress.started(trial, self._records.files)
        self._tracker.update(self._plan, self._running)
        return trial.job

    def job_ended(self, job: Job, failure: Failure | None) -> bool:
        """Returns whether the trial has failed for the rest of this sweep."""
        started = self._running.pop(job.recipe.id)
        self._job_progress.pop(job.recipe.id, None)
        if failure is not None and failure.cause == "disk_full":
            # Every other trial would fail too, and a search would take that for a result.
            raise OSError(failure.message)
        if failure is not None and failure.cause == "changed":
            raise InputError(f"{failure.message}. Run the sweep again to go on.")
        self._records.refresh(job.recipe.id)
        if job.recipe.stage is not None and failure is not None:
            self._records.refresh(job.recipe.stage.id)
        if failure is None and self._planner.again(started).job == job:
            # Without this the job would be handed out for ever.
            where = self._records.files.describe()
            message = f"its results did not reach {where}. Check that every node shares that folder"
            failure = Failure("storage", message)
        if failure is not None:
            self._record_failure(self._planner.again(started), failure)
        self._replan()
        ended = self._planner.again(started)
        self._progress.ended(ended, failure)
        self._keep_within_disk_limit()
        if failure is None:
            self._defeated.clear()
        elif ended.failure and failure.cause not in RECIPE_CAUSES:
            self._stop_if_machines_are_broken(ended, failure)
        return ended.failure is not None

    def _stop_if_machines_are_broken(self, trial: Trial, failure: Failure) -> None:
        """Going on would spend the searches' budgets on proposals that learn from nothing."""
        self._defeated.append(trial)
        cells = {each.cell for each in self._defeated}
        # One cell's code may crash its workers, which is no reason to stop the others.
        is_everywhere = len(cells) >= min(2, len(self._planner.study.cells))
        if len(self._defeated) >= _DEFEATS_UNTIL_STOP and is_everywhere:
            raise ClusterError(
                f"the sweep stopped, because {len(self._defeated)} trials in a row failed wherever "
                f"they ran. The last, {trial.name}: {failure.message}. `fairsweep check` tests "
                "each node. Mend that, and run the same command to go on."
            )

    def _keep_within_disk_limit(self) -> None:
        if (
            excess := eviction.evict(self._plan, self._records, self._running)
        ) and not self._warned_of_limit:
            self._warned_of_limit = True
            log.warning(
                f"The output is {format_bytes(excess)} over its disk_limit. What is left are "
                "models and running trials, which are never evicted."
            )

    def jobs_progressed(self, progress: Mapping[str, JobProgress], at_a_time: int) -> None:
        self._job_progress, self._at_a_time = dict(progress), at_a_time

    def tick(self) -> None:
        for chore in self._chores:
            chore.run_if_due()

    def _first_idle(self, trials: list[Trial]) -> Trial | None:
        return next((trial for trial in trials if trial.recipe.id not in self._running), None)

    def _extend_search(self, entry: CellPlan) -> None:
        study = self._planner.study
        if study.max_hours and not self._may_extend(entry, study.max_hours):
            counts = time_cap.closing_counts(self._plan, entry.next_share)
            # Recorded, or time that the final seeds did not need would open the search again.
            self._records.close_searches(study.max_hours, counts)
            most = max(counts.values())
            log.info(f"The searches end after at most {most} trial(s), to keep within max_hours.")
        else:
            values = propose(self._plan, entry)
            recipe = entry.cell.recipe(values, study.search.seed)
            self._records.add_proposal(Proposal(entry.cell.key, values, recipe.id))
        self._replan()

    def _may_extend(self, entry: CellPlan, max_hours: float) -> bool:
        """Whether `max_hours` leaves time for another proposal.

        Every cell gets a first trial. After that, a whole round of proposals (one for each cell)
        must fit.
        """
        if not entry.search or self._records.capped_trials(max_hours):
            return True
        if entry.next_share > self._granted_share:
            if not time_cap.fits(self._plan, entry.next_share, max_hours):
                return False
            self._granted_share = entry.next_share
        return True

    def _look_for_epochs(self) -> None:
        advanced = False
        for trial_id in self._running:
            before = self._records[trial_id]
            state = self._records.refresh(trial_id, weights_only=True)
            if len(state.epochs) != len(before.epochs):
                advanced = True
                self._progress.tell_notices(state.epochs)
        if advanced:
            self._replan()

    def _running_now(self) -> list[tuple[Trial, JobProgress]]:
        running = []
        for trial_id, at_start in self._running.items():
            trial = self._planner.again(at_start)
            progress = self._job_progress.get(trial_id, JobProgress())
            # A quick trial stores epochs before any heartbeat says that it has begun to train.
            if len(trial.state.epochs) > len(at_start.state.epochs) and not progress.epoch_length:
                progress = replace(progress, doing=TRAINING)
            running.append((trial, progress))
        return running

    def show_progress(self) -> None:
        running, progress = self._running_now(), self._progress
        trials = [running_trial(*each) for each in running]
        self._seconds_left = left = study_seconds_left(self._plan, running, self._at_a_time)
        progress.advanced(trials, left)
        self._tracker.show_progress(trials, study_point(progress.summary(), progress.done, left))

    def _write_status(self) -> None:
        trials = [running_trial(*each) for each in self._running_now()]
        write_status(self._plan, self._records.files, trials, self._seconds_left)

    def _record_failure(self, trial: Trial, failure: Failure) -> None:
        state = trial.state
        failure = replace(
            failure,
            invocation=self._planner.invocation,
            resources=self._planner.resources,
            epochs=len(state.epochs),
            steps=state.steps,
            measured=len(state.measures),
            lacking=trial.lacking,
            time=time.time(),
        )
        self._records.add_failure(trial.recipe.id, failure)

    def _replan(self) -> None:
        self._plan = self._planner.plan()
        self._progress.remaining(self._plan.runs_left(besides=self._running))
        self._tracker.update(self._plan, self._running)
