"""A sweep's progress: live bars on a terminal, and plain lines in a job's log."""

import logging
import time
from collections.abc import Sequence
from typing import Self

from rich import progress as bars

from analysis.measures.metrics import METRICS
from orchestrator.console import console
from orchestrator.planning.plan import Trial
from orchestrator.store.failure import Failure
from orchestrator.store.trial_folder import EpochRecord
from search_spaces.cells.distributions import describe_values
from search_spaces.study import Study

# Without bars, a long trial reports an epoch at most this often.
_SECONDS_BETWEEN_LINES = 60

log = logging.getLogger("fairsweep")


class Progress:
    """Shows each run's start, epochs and end, as the dispatcher reports them."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(24),
            bars.MofNCompleteColumn(),
            bars.TimeElapsedColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_interactive,
        )
        self._overall = self._bars.add_task("Runs", total=None, detail="")
        self._tasks: dict[str, bars.TaskID] = {}
        self._last_line: dict[str, float] = {}
        self._done = self._waiting = 0
        self._noticed: set[str] = set()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if console.is_interactive:
            self._bars.stop()

    def remaining(self, runs: int) -> None:
        """How many runs have yet to start."""
        self._waiting = runs
        self._bars.update(self._overall, completed=self._done, total=self._total)

    def started(self, trial: Trial) -> None:
        done, epochs = len(trial.state.epochs), trial.recipe.settings["epochs"]
        self._waiting = max(0, self._waiting - 1)
        self._tasks[trial.recipe.id] = self._bars.add_task(
            f"  {trial.name}", total=epochs, completed=done, detail="starting"
        )
        self._last_line[trial.recipe.id] = time.monotonic()
        if not console.is_interactive:
            verb = f"resumed after epoch {done}" if done else "started"
            verb = (
                f"resumed after step {steps} of epoch {done + 1}"
                if (steps := trial.state.steps)
                else verb
            )
            verb = "scoring" if done >= trial.goal else verb
            log.info(f"{_clock()} {trial.name}: {verb}{_values(trial)}")

    def advanced(self, trial: Trial, epochs: Sequence[EpochRecord]) -> None:
        self._tell_notices(epochs)
        detail = f"loss {epochs[-1].curves['loss']:.3f}" if epochs else ""
        self._bars.update(self._tasks[trial.recipe.id], completed=len(epochs), detail=detail)
        quiet_for = time.monotonic() - self._last_line[trial.recipe.id]
        if not console.is_interactive and quiet_for >= _SECONDS_BETWEEN_LINES:
            self._last_line[trial.recipe.id] = time.monotonic()
            total = trial.recipe.settings["epochs"]
            log.info(f"{_clock()} {trial.name}: epoch {len(epochs)}/{total}, {detail}")

    def ended(self, trial: Trial, failure: Failure | None) -> None:
        self._tell_notices(trial.state.epochs)
        self._bars.remove_task(self._tasks.pop(trial.recipe.id))
        del self._last_line[trial.recipe.id]
        # A run that starts again is still one run.
        self._done += failure is None or not trial.job
        self.remaining(self._waiting)
        if failure is not None:
            outcome = f"failed: {failure.message}" + (" (it will be retried)" if trial.job else "")
        else:
            outcome = self._scores(trial) + (_values(trial) if console.is_interactive else "")
        log.info(f"{_clock()} [{self._done}/{self._total}] {trial.name}: {outcome}")

    def _tell_notices(self, epochs: Sequence[EpochRecord]) -> None:
        for notice in epochs[-1].notices if epochs else ():
            if notice not in self._noticed:
                self._noticed.add(notice)
                log.warning(notice)

    @property
    def _total(self) -> int:
        return self._done + len(self._tasks) + self._waiting

    def _scores(self, trial: Trial) -> str:
        if trial.role == "pretrain":
            return "done"
        dataset, raw = next(iter(trial.scorings))
        values = {
            name: trial.scored.get((dataset, raw), {}).get(name) for name in self._study.objectives
        }
        rung = "" if trial.early is None else f"paused after epoch {trial.goal}, "
        return f"{rung}{dataset} " + ", ".join(
            f"{METRICS[name].short} {'undefined' if value is None else format(value, '.3f')}"
            for name, value in values.items()
        )


def _clock() -> str:
    return time.strftime("%H:%M:%S")


def _values(trial: Trial) -> str:
    return f" ({describe_values(trial.values)})" if trial.values else ""
