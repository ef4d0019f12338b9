"""Runs a study from wherever its records stand to the end."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pandas as pd

from analysis.fronts import Front
from orchestrator.job import Workspace
from orchestrator.outputs import write_outputs
from orchestrator.plan import Plan
from orchestrator.results import build_results
from orchestrator.schedule import Schedule
from orchestrator.store.files import Files
from orchestrator.store.lock import hold_output
from orchestrator.store.records import Records
from orchestrator.tracking.tracker import Tracker
from search_spaces.study import Study

log = logging.getLogger("fairsweep")


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    files: Files
    tracking_uri: str
    results: pd.DataFrame
    fronts: Sequence[Front]
    interrupted: bool


def run_on_ray(schedule: Schedule, tracker: Tracker) -> None:
    # A finished study needs neither Ray nor Optuna, and they take seconds to import.
    from orchestrator.cluster.tune import run_jobs
    from orchestrator.dispatch import Dispatcher
    from orchestrator.progress import Progress

    study = schedule.study
    workspace = Workspace(schedule.records.files, study.data, study.file.parent)
    with Progress(study) as progress:
        run_jobs(Dispatcher(schedule, tracker, progress), workspace, study.resources)


def run_study(study: Study, run: Callable[[Schedule, Tracker], object] = run_on_ray) -> Outcome:
    for warning in study.warnings:
        log.warning(warning)
    files = Files(study.output)
    tracker = Tracker(study, files)
    with hold_output(files):
        schedule = Schedule(study, Records(files))
        interrupted = False
        if runs := schedule.plan().runs_left():
            log.info(f"{study.name}: {len(study.cells)} cell(s), up to {runs} run(s) to do.")
            try:
                run(schedule, tracker)
            except KeyboardInterrupt:
                interrupted = True
            except BaseException:
                tracker.finish(schedule.plan())
                raise
        else:
            log.info(f"{study.name}: nothing is left to train or score.")
        plan = schedule.plan()
        results = build_results(plan, tracker.finish(plan))
        fronts = write_outputs(plan, results, files, tracker)
    return Outcome(plan, files, tracker.uri, results, fronts, interrupted)
