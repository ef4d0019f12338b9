"""What runs next: one function of the study and the stored records."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from analysis.results.columns import RAW, VALIDATION
from orchestrator.jobs.job import Job
from orchestrator.jobs.reference import Reference
from orchestrator.planning import halving, ranking
from orchestrator.planning.plan import CellPlan, Plan, Role, Trial
from orchestrator.planning.proposals import Point, ProposalIndex
from orchestrator.planning.too_big import TooBig
from orchestrator.store.failure import RECIPE_CAUSES, Failure
from orchestrator.store.records import Records
from orchestrator.store.trial_folder import TrialState
from search_spaces.cells.cell import Cell, Values
from search_spaces.study import Study
from trainers import registry, revisions
from trainers.code_ids import component_revisions
from trainers.identifiers import digest
from trainers.plugins.loading import use_folder
from trainers.recipe import Recipe
from trainers.saved.models import SavedModel

if TYPE_CHECKING:
    from orchestrator.planning.evidence import StoredEvidence

# How often one invocation starts a trial that keeps being cut off without storing anything. Five
# let it fail twice on each of two bad nodes, which are then avoided.
_ATTEMPTS = 5
# The `resources` that say when and where a trial runs. They cannot mend a recipe's failure.
_SCHEDULING = {"wait_for_nodes", "max_trials", "checkpoint_minutes", "stall_minutes"}


class Planner:
    """Derives the `Plan` from the study and the records. It writes nothing.

    The same records always give the same plan, which is why a sweep can resume after any crash or
    edit. Its attributes are only caches.
    """

    def __init__(self, study: Study, records: Records, retry_failed: bool = False) -> None:
        self.study, self.records, self._retry_failed = study, records, retry_failed
        self.invocation = uuid.uuid4().hex[:8]
        self.resources = study.resources.model_dump_json(exclude=_SCHEDULING)
        self._proposals = ProposalIndex(study, records)
        self._recipes: dict[tuple[str, str, int], Recipe] = {}
        self._evidence: StoredEvidence | None = None
        self._trials: dict[tuple[str, Role, str, int], Trial] = {}
        self._too_big = TooBig()

    def plan(self) -> Plan:
        """Every run that is known now. Call it again whenever the records change."""
        # Another study, with plug-ins of the same names, may have been loaded since.
        use_folder(self.study.file.parent)
        while True:
            if self._evidence:
                self._evidence.unreadable.clear()
            plan = self._plan()
            if not (self._evidence and self._evidence.unreadable):
                return plan
            # A decision without that evidence could differ, so those trials are scored again first.
            for scoring in self._evidence.unreadable:
                self.records.disregard(*scoring)

    def _plan(self) -> Plan:
        self._find_too_big()
        cells = {cell.name: self._search(cell) for cell in self.study.cells}
        references = [self._reference(name) for name in self.study.references]
        plan = Plan(self.study, cells, references, self._stored_evidence, self._too_big)
        for entry in cells.values():
            if not entry.cell.space:
                entry.selected = {}
                entry.finals = self._runs(entry.cell, "final", {}, self.study.first_seeds)
                entry.floor_runs = self._floor_runs(plan, entry)
        for entry in cells.values():
            if entry.cell.space:
                self._conclude_search(plan, entry)
        self._add_seeds(plan)
        return plan

    def _find_too_big(self) -> None:
        failed = ((trial, self._own_failure(state)) for trial, state in self.records.items())
        # One that had been training met something else, such as fragmented memory.
        at_once = {t: f for t, f in failed if f and f.demand and not f.epochs and not f.steps}
        found = TooBig(at_once)
        if found != self._too_big:
            self._too_big = found
            self._trials.clear()

    def _stored_evidence(self) -> "StoredEvidence":
        from orchestrator.planning.evidence import StoredEvidence

        self._evidence = self._evidence or StoredEvidence(self.records)
        return self._evidence

    def again(self, trial: Trial) -> Trial:
        """The same trial and goal, with its state read from the records again."""
        if trial.role == "reference":
            return self._reference(trial.cell)
        point = Point(trial.values, trial.recipe)
        return self._trial(self.study.cell(trial.cell), trial.role, trial.number, point, trial.goal)

    def _search(self, cell: Cell) -> CellPlan:
        """The cell's stored proposals as trials, each with the epoch that early stopping allows."""
        budget = cell.budget
        if counts := self.records.capped_trials(self.study.max_hours):
            # A cell that came later gets as many as the others.
            budget = min(budget, counts.get(cell.key, max(counts.values())))
        points = self._proposals.points(cell, budget)
        if 0 < len(points) < budget and not self._has_points_that_fit(cell, points):
            budget = len(points)
        goals = [point.recipe.settings["epochs"] for point in points]
        if self.study.search.early_stop and points:
            entrants = [self._entrant(cell, point.recipe) for point in points]
            goals = halving.goals(self.study, entrants, more_to_come=len(points) < budget)
        trials = [
            self._trial(cell, "search", number, point, goal)
            for number, (point, goal) in enumerate(zip(points, goals, strict=True), 1)
        ]
        if trials and not cell.searches_stage and (stage := trials[0].stage) and stage.failure:
            # Further trials would fail with it, and use up a budget that a retry will need.
            budget = len(trials)
        return CellPlan(cell, trials, budget)

    def _has_points_that_fit(self, cell: Cell, proposed: Sequence[Point]) -> bool:
        """Whether the search can still propose a trial that may fit in GPU memory."""
        if not self._too_big.failures:
            return True
        tried = {point.recipe.id for point in proposed} if cell.all_points else set()
        points = cell.all_points or cell.corners()
        recipes = (self._recipe(cell, values, self.study.search.seed) for values in points)
        return any(each.id not in tried and self._too_big.allows(each) for each in recipes)

    def _conclude_search(self, plan: Plan, entry: CellPlan) -> None:
        """Add the final runs, once this search and those that set its floor have ended."""
        study, cell = self.study, entry.cell
        needed = [entry, *(plan.floor_setters(cell) if self.study.tmr_floor else ())]
        entry.waiting = not all(other.is_decided for other in needed)
        if entry.waiting:
            entry.undecided_runs = min(study.search.confirm, entry.budget) * len(study.first_seeds)
        if entry.waiting and not cell.searches_stage:
            for seed in (study.search.seed, *study.first_seeds):
                if stage := self._stage(cell, self._recipe(cell, next(cell.corners()), seed)):
                    entry.coming_stages.append(stage)
        scored = [trial for trial in entry.search if VALIDATION in trial.measures]
        if scored and not entry.waiting:
            pick, *others = (scored[index].values for index in self._to_confirm(plan, cell, scored))
            entry.selected, entry.finals = pick, self._runs(cell, "final", pick, study.first_seeds)
            for values in others:
                entry.candidates += self._runs(cell, "candidate", values, study.first_seeds)

    def _to_confirm(self, plan: Plan, cell: Cell, scored: list[Trial]) -> list[int]:
        study, floor = self.study, plan.floor_trial(cell)
        results = [trial.measures[VALIDATION] for trial in scored]
        # A search that version 0.1.0 scored has no allowance for noise, and so keeps its pick.
        evidence = self._stored_evidence() if all(map(ranking.has_band, results)) else None

        def noise_between(one: int, other: int) -> float:
            return (
                evidence.noise_between(scored[one], scored[other], study.select) if evidence else 0
            )

        def harms_a_group(one: int) -> bool:
            return bool(
                evidence and floor and evidence.harms_a_group(scored[one], floor, study.tmr_floor)
            )

        theirs = floor.measures[VALIDATION] if floor else None
        return ranking.to_confirm(study, results, theirs, noise_between, harms_a_group)

    def _floor_runs(self, plan: Plan, entry: CellPlan) -> list[Trial]:
        """A baseline without a search trains once on the search's seed, for the trials' floor."""
        study, cell = self.study, entry.cell
        point = Point({}, self._recipe(cell, {}, study.search.seed))
        searched = (t.measures.get(VALIDATION) for e in plan.cells.values() for t in e.search)
        is_older = any(measures and not ranking.has_band(measures) for measures in searched)
        if is_older and not self.records[point.recipe.id].epochs:
            # Version 0.1.0 held search trials to the first final run, and its picks stand.
            return [trial for trial in entry.finals if trial.measures or not trial.failure][:1]
        is_needed = any(other.space and other.baseline == cell.name for other in study.cells)
        return [self._trial(cell, "search", 1, point)] if is_needed and study.tmr_floor else []

    def _add_seeds(self, plan: Plan) -> None:
        """After each look at validation, train further seeds for the claims that are still open."""
        study, claims = self.study, self.study.claims
        for look, next_look in pairwise(study.looks):
            is_waiting = any(entry.waiting for entry in plan.cells.values())
            is_due = not is_waiting and not any(t.lacks_validation for t in plan.claimants())
            if is_due:
                claims = self._stored_evidence().open_claims(plan, claims)
            for entry in (plan.cells[name] for name in study.cells_behind(claims)):
                if not is_due:
                    entry.undecided_runs += len(study.seeds) - look
                elif entry.selected is not None:
                    seeds = study.seeds[len(entry.finals) : next_look]
                    entry.finals += self._runs(entry.cell, "final", entry.selected, seeds)
            if not is_due or not claims:
                return

    def _runs(self, cell: Cell, role: Role, values: Values, seeds: Sequence[int]) -> list[Trial]:
        points = (Point(values, self._recipe(cell, values, seed)) for seed in seeds)
        return [self._trial(cell, role, point.recipe.seed, point) for point in points]

    def _recipe(self, cell: Cell, values: Values, seed: int) -> Recipe:
        if (key := (cell.name, repr(values), seed)) not in self._recipes:
            self._recipes[key] = cell.recipe(values, seed)
        return self._recipes[key]

    def _stage(self, cell: Cell, recipe: Recipe) -> Trial | None:
        if recipe.stage is None:
            return None
        return self._trial(cell, "pretrain", recipe.seed, Point({}, recipe.stage))

    def _trial(
        self, cell: Cell, role: Role, number: int, point: Point, goal: int | None = None
    ) -> Trial:
        recipe = point.recipe
        state, stage = self.records[recipe.id], self._stage(cell, recipe)
        key, goal = (cell.name, role, recipe.id, number), goal or recipe.settings["epochs"]
        known = self._trials.get(key)
        if known and known.state is state and known.stage is stage and known.goal == goal:
            return known

        is_whole = goal == recipe.settings["epochs"]
        # A trial at a rung is scored on raw validation only, and a stage is not scored.
        scorings = {
            (name, label): scoring
            for name, own in self.study.data.scorings.items()
            for label, scoring in own.items()
            if role != "pretrain" and (is_whole or (name, label) == (VALIDATION, RAW))
        }
        trial = Trial(cell.name, role, number, point.values, recipe, state, goal, stage, scorings)
        self._trials[key] = self._with_next_step(
            trial, lacks_model=is_whole and not state.has_model
        )
        return self._trials[key]

    def _reference(self, name: str) -> Trial:
        model = self.study.references[name]
        settings: dict[str, Any] = {"backbone": "embeddings", "adapter": None, "epochs": 0}
        if isinstance(model, SavedModel):
            settings.update(
                backbone=model.backbone, adapter=model.adapter, image_size=model.image_size
            )
        recipe = Recipe(settings, 0, {"model": model.fingerprint}, _code_of(model))
        scorings = {
            (dataset, label): scoring
            for dataset, own in self.study.data.scorings.items()
            for label, scoring in own.items()
        }
        trial = Trial(name, "reference", 0, {}, recipe, self.records[recipe.id], 0, None, scorings)
        return self._with_next_step(trial, lacks_model=False, reference=model)

    def _with_next_step(
        self, trial: Trial, lacks_model: bool, reference: Reference | None = None
    ) -> Trial:
        """The trial with the job that it needs next, or with the failure that blocks it."""
        if not trial.lacking and not lacks_model:
            return trial
        failure = self._failure(trial.recipe, trial.state, trial.stage)
        # A failure to score a trained model says nothing about other test sets.
        is_trained = trial.state.has_model or reference is not None
        if failure and not (is_trained and list(failure.lacking) != trial.lacking):
            return replace(trial, failure=failure)
        names = dict.fromkeys(key[0] for key in trial.scorings if key not in trial.scored)
        return replace(trial, job=Job(trial.recipe, trial.goal, tuple(names), reference))

    def _entrant(self, cell: Cell, recipe: Recipe) -> halving.Entrant:
        state = self.records[recipe.id]
        failure = self._failure(recipe, state, self._stage(cell, recipe))
        return halving.Entrant(
            recipe.settings["epochs"], state, failed=bool(failure) and not state.has_model
        )

    def _failure(self, recipe: Recipe, state: TrialState, stage: Trial | None) -> Failure | None:
        """The failure that keeps a trial from being started again, if there is one."""
        if stage and stage.failure and not state.epochs:
            return replace(stage.failure, message=f"in pre-training, {stage.failure.message}")
        # A reference has no epochs, and a trial that has stored progress has shown that it fits.
        is_new = recipe.settings["epochs"] and not state.epochs and not state.steps
        return self._own_failure(state) or (self._too_big.failure(recipe) if is_new else None)

    def _own_failure(self, state: TrialState) -> Failure | None:
        if not state.failures:
            return None
        last = state.failures[-1]
        if (last.epochs, last.measured) != (len(state.epochs), len(state.measures)):
            return None
        if last.invocation != self.invocation:
            # An earlier sweep's failure stands if the recipe caused it. Other causes may be gone.
            own_fault = last.cause in RECIPE_CAUSES
            stands = own_fault and last.resources == self.resources and not self._retry_failed
            return last if stands else None
        if not last.is_machines and last.cause != "damaged":
            return last
        point = last.invocation, last.epochs, last.steps, last.measured
        stuck = [
            f for f in state.failures if (f.invocation, f.epochs, f.steps, f.measured) == point
        ]
        return last if len(stuck) >= _ATTEMPTS else None


def _code_of(model: Reference) -> dict[str, str]:
    """What a reference's network adds to its id: a plug-in's source, or a corrected revision."""
    code: dict[str, str] = {}
    if not isinstance(model, SavedModel):
        return code
    parts = {
        "backbone": (model.backbone, model.settings),
        "adapter": (model.adapter or "", model.adapter_settings),
    }
    for kind, (name, settings) in parts.items():
        if registry.is_plug_in(name):
            # Its settings can change what it computes without changing any tensor.
            code |= component_revisions(kind, kind, name)
            code[f"{kind} settings"] = digest(name, dict(settings))
        for known in (each for each in registry.KINDS[kind].built_in if each.name == name):
            code |= revisions.raised(**{kind: known.revision})
    return code
