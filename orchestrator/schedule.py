"""What runs next: one function of the study and the stored records."""

import statistics
import uuid
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from analysis.fronts import non_dominated
from analysis.metrics import METRICS, Measures
from analysis.results import VALIDATION
from orchestrator.job import Job
from orchestrator.store.records import Records
from orchestrator.store.trial_folder import Failure, TrialState
from search_spaces.cell import Cell, Values
from search_spaces.study import Study
from trainers.recipe import Recipe

# How often one invocation starts a trial whose worker keeps dying without finishing an epoch.
_ATTEMPTS_WHEN_LOST = 3


@dataclass(frozen=True, eq=False)
class Trial:
    """A recipe in a cell, and how far it has come."""

    cell: str
    role: Literal["search", "final"]
    # Its place in the cell's search, from 1. For a final run, its seed.
    number: int
    values: Values
    recipe: Recipe
    state: TrialState
    # By data set, for the fully trained model.
    measures: dict[str, Measures]
    # Exactly one of these is set, unless the trial is finished.
    job: Job | None
    failure: Failure | None

    @property
    def name(self) -> str:
        return f"{self.cell} {'search' if self.role == 'search' else 'seed'} {self.number}"

    @property
    def status(self) -> Literal["pending", "failed", "finished"]:
        return "pending" if self.job else "failed" if self.failure else "finished"

    def value(self, metric: str, dataset: str = VALIDATION) -> float | None:
        return self.measures.get(dataset, {}).get(metric)


@dataclass
class CellPlan:
    cell: Cell
    search: list[Trial]
    # The configuration for the final seeds. None while it is unknown, or if the search failed.
    selected: Values | None = None
    finals: list[Trial] = field(default_factory=list)
    # Whether the final runs must wait for this search, or for those that set its floor.
    waiting: bool = False

    @property
    def unproposed(self) -> int:
        return self.cell.budget - len(self.search)

    @property
    def trials(self) -> list[Trial]:
        return self.search + self.finals

    @property
    def deciding(self) -> list[Trial]:
        """The trials that show how accurate the cell can be."""
        return self.search if self.cell.space else self.finals

    @property
    def is_decided(self) -> bool:
        return not self.unproposed and not any(trial.job for trial in self.deciding)

    def tmr(self, dataset: str) -> float | None:
        """The best of a search, or the mean over the seeds of a cell that has none."""
        found = [tmr for trial in self.deciding if (tmr := trial.value("tmr", dataset)) is not None]
        return (max if self.cell.space else statistics.fmean)(found) if found else None


@dataclass(frozen=True)
class Plan:
    study: Study
    cells: dict[str, CellPlan]

    def trials(self) -> Iterator[Trial]:
        return (trial for cell in self.cells.values() for trial in cell.trials)

    def ready(self) -> list[Trial]:
        """Trials with a job to run, one per recipe. Baselines come first: they set the floors."""
        baselines = {cell.baseline for cell in self.study.cells}
        ranked = sorted(
            (trial for trial in self.trials() if trial.job),
            key=lambda trial: (trial.cell not in baselines, not trial.state.epochs, trial.number),
        )
        first: dict[str, Trial] = {}
        for trial in ranked:
            first.setdefault(trial.recipe.id, trial)
        return list(first.values())

    def next_search(self) -> CellPlan | None:
        """The cell that proposes next. Cells take turns, so all searches advance evenly."""
        open_cells = [cell for cell in self.cells.values() if cell.unproposed]
        return min(open_cells, key=lambda cell: len(cell.search) / cell.cell.budget, default=None)

    def floor_setters(self, cell: Cell, dataset: str = VALIDATION) -> list[CellPlan]:
        """The baseline. Without one, or if none of its trials finished, every cell."""
        baseline = self.cells.get(cell.baseline or "")
        if baseline and (not baseline.is_decided or baseline.tmr(dataset) is not None):
            return [baseline]
        return list(self.cells.values())

    def min_tmr(self, cell: Cell, dataset: str = VALIDATION) -> float | None:
        """The accuracy floor, from what has finished so far."""
        rates = [setter.tmr(dataset) for setter in self.floor_setters(cell, dataset)]
        best = max((rate for rate in rates if rate is not None), default=None)
        return None if best is None else self.study.tmr_floor * best

    def unplanned_runs(self, entry: CellPlan) -> int:
        """Runs whose recipes depend on results still to come."""
        return entry.unproposed + entry.waiting * len(self.study.seeds)

    def runs_left(self, besides: Container[str] = ()) -> int:
        known = sum(trial.recipe.id not in besides for trial in self.ready())
        return known + sum(map(self.unplanned_runs, self.cells.values()))


class Schedule:
    """Plans from the records as they stand. It keeps nothing but results that it can derive."""

    def __init__(self, study: Study, records: Records) -> None:
        self.study, self.records = study, records
        self.invocation = uuid.uuid4().hex[:8]
        self._points: dict[tuple[str, int], tuple[Values, Recipe] | None] = {}
        self._final_recipes: dict[tuple[str, str, int], Recipe] = {}
        self._trials: dict[tuple[str, str, int], Trial] = {}

    def plan(self) -> Plan:
        cells = {cell.name: CellPlan(cell, self._search_trials(cell)) for cell in self.study.cells}
        plan = Plan(self.study, cells)
        for entry in cells.values():
            if not entry.cell.space:
                self._add_finals(entry, {})
        for entry in cells.values():
            if entry.cell.space:
                needed = [entry, *(plan.floor_setters(entry.cell) if self.study.tmr_floor else ())]
                entry.waiting = not all(other.is_decided for other in needed)
                if not entry.waiting and (best := self._select(entry, plan.min_tmr(entry.cell))):
                    self._add_finals(entry, best.values)
        return plan

    def _search_trials(self, cell: Cell) -> list[Trial]:
        """The cell's own proposals, then any that fit from searches which no longer exist."""
        if not cell.space:
            return []
        current = {other.key for other in self.study.cells}
        numbered = list(enumerate(self.records.proposals))
        own = [index for index, proposal in numbered if proposal.search == cell.key]
        orphans = [index for index, proposal in numbered if proposal.search not in current]
        points: dict[str, tuple[int, Values, Recipe]] = {}
        for index in own + orphans:
            if len(points) < cell.budget and (point := self._point(cell, index)):
                points.setdefault(point[1].id, (index, *point))
        return [
            self._trial(cell, "search", number, values, recipe)
            for number, (_, values, recipe) in enumerate(sorted(points.values()), 1)
        ]

    def _point(self, cell: Cell, index: int) -> tuple[Values, Recipe] | None:
        """A proposal as a point of the cell's space, if it still means the same recipe there."""
        if (cell.name, index) not in self._points:
            proposal, point = self.records.proposals[index], None
            if (values := cell.fit(proposal.values)) is not None:
                recipe = cell.recipe(values, self.study.search_seed)
                point = (values, recipe) if recipe.id == proposal.trial else None
            self._points[cell.name, index] = point
        return self._points[cell.name, index]

    def _add_finals(self, entry: CellPlan, values: Values) -> None:
        entry.selected = values
        for seed in self.study.seeds:
            key = (entry.cell.name, repr(values), seed)
            if key not in self._final_recipes:
                self._final_recipes[key] = entry.cell.recipe(values, seed)
            recipe = self._final_recipes[key]
            entry.finals.append(self._trial(entry.cell, "final", seed, values, recipe))

    def _trial(
        self,
        cell: Cell,
        role: Literal["search", "final"],
        number: int,
        values: Values,
        recipe: Recipe,
    ) -> Trial:
        state, key = self.records[recipe.id], (cell.name, recipe.id, number)
        if key in self._trials and self._trials[key].state is state:
            return self._trials[key]
        epochs, sets = recipe.settings["epochs"], self.study.data.evaluation
        measures = {
            name: state.measures[epochs, evaluation.id]
            for name, evaluation in sets.items()
            if (epochs, evaluation.id) in state.measures
        }
        lacking = tuple(name for name in sets if name not in measures)
        failure = self._standing_failure(state) if lacking else None
        job = Job(recipe, epochs, lacking) if lacking and not failure else None
        trial = Trial(cell.name, role, number, values, recipe, state, measures, job, failure)
        self._trials[key] = trial
        return trial

    def _standing_failure(self, state: TrialState) -> Failure | None:
        """Divergence is for good. Other failures may be the machine's, so a new sweep retries."""
        if not state.failures:
            return None
        last = state.failures[-1]
        if last.cause == "diverged":
            return last
        if last.invocation != self.invocation:
            return None
        if last.cause != "lost":
            return last
        since = state.epochs[-1].time if state.epochs else 0
        attempts = sum(f.invocation == self.invocation and f.time > since for f in state.failures)
        return last if attempts >= _ATTEMPTS_WHEN_LOST else None

    def _select(self, entry: CellPlan, min_tmr: float | None) -> Trial | None:
        """The best by `select` on the cell's validation front; failing that, the most accurate."""
        scored = [trial for trial in entry.search if trial.value("tmr") is not None]
        scored.sort(key=lambda trial: -(trial.value("tmr") or 0))
        eligible = [trial for trial in scored if (trial.value("tmr") or 0) >= (min_tmr or 0)]
        front = _front(eligible, self.study.objectives)
        select = self.study.select
        sign = -1 if METRICS[select].higher_is_better else 1
        ranked = [(sign * v, trial) for trial in front if (v := trial.value(select)) is not None]
        return min(ranked, key=lambda pair: pair[0])[1] if ranked else next(iter(scored), None)


def _front(trials: Sequence[Trial], objectives: Sequence[str]) -> list[Trial]:
    values = np.array([[trial.value(name) for name in objectives] for trial in trials], np.float64)
    directions = [METRICS[name].higher_is_better for name in objectives]
    kept = non_dominated(values.reshape(len(trials), len(objectives)), directions)
    return [trial for trial, is_kept in zip(trials, kept, strict=True) if is_kept]
