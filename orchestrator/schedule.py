"""What runs next: one function of the study and the stored records."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.fronts import non_dominated
from analysis.metrics import METRICS
from orchestrator.job import Job
from orchestrator.plan import CellPlan, Plan, Role, Trial
from orchestrator.store.records import Records
from orchestrator.store.trial_folder import Failure, TrialState
from search_spaces.cell import Cell, Values
from search_spaces.study import Study
from trainers.recipe import Recipe

# How often one invocation starts a trial whose worker keeps dying without finishing an epoch.
_ATTEMPTS_WHEN_LOST = 3


class Schedule:
    """Plans from the records as they stand. It keeps nothing but results that it can derive."""

    def __init__(self, study: Study, records: Records) -> None:
        self.study, self.records = study, records
        self.invocation = uuid.uuid4().hex[:8]
        self._points: dict[tuple[str, int], tuple[Values, Recipe] | None] = {}
        self._recipes: dict[tuple[str, str, int], Recipe] = {}
        self._trials: dict[tuple[str, Role, str, int], Trial] = {}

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
                if entry.waiting and not entry.cell.searches_stage:
                    point = next(entry.cell.corners())
                    seeds = [self.study.search_seed, *self.study.seeds]
                    stages = (
                        self._stage(entry.cell, self._recipe(entry.cell, point, s)) for s in seeds
                    )
                    entry.coming_stages = [stage for stage in stages if stage]
        return plan

    def again(self, trial: Trial) -> Trial:
        """The trial as the records now have it."""
        cell = self.study.cell(trial.cell)
        return self._trial(cell, trial.role, trial.number, trial.values, trial.recipe)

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
            recipe = self._recipe(entry.cell, values, seed)
            entry.finals.append(self._trial(entry.cell, "final", seed, values, recipe))

    def _recipe(self, cell: Cell, values: Values, seed: int) -> Recipe:
        if (key := (cell.name, repr(values), seed)) not in self._recipes:
            self._recipes[key] = cell.recipe(values, seed)
        return self._recipes[key]

    def _stage(self, cell: Cell, recipe: Recipe) -> Trial | None:
        if recipe.stage is None:
            return None
        return self._trial(cell, "pretrain", recipe.seed, {}, recipe.stage)

    def _trial(self, cell: Cell, role: Role, number: int, values: Values, recipe: Recipe) -> Trial:
        state, stage = self.records[recipe.id], self._stage(cell, recipe)
        key = (cell.name, role, recipe.id, number)
        if (known := self._trials.get(key)) and known.state is state and known.stage is stage:
            return known
        epochs = recipe.settings["epochs"]
        sets = {} if role == "pretrain" else self.study.data.evaluation
        measures = {
            name: state.measures[epochs, evaluation.id]
            for name, evaluation in sets.items()
            if (epochs, evaluation.id) in state.measures
        }
        lacking = tuple(name for name in sets if name not in measures)
        job = failure = None
        if lacking or not state.has_model:
            failure = self._standing_failure(state)
            if stage and stage.failure and not state.epochs:
                failure = replace(
                    stage.failure, message=f"in pre-training, {stage.failure.message}"
                )
            job = None if failure else Job(recipe, epochs, lacking)
        trial = Trial(cell.name, role, number, values, recipe, state, measures, job, failure, stage)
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
