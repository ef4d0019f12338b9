"""Proposes a cell's next search trial with Optuna.

The Optuna study is rebuilt from the records for each proposal, so there is no second copy of the
search to fall out of step after a crash or an edit. It sees validation measures and nothing else.
"""

import json
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from analysis.fronts.floors import needed_tmr
from analysis.measures.metrics import METRICS
from analysis.results.columns import VALIDATION
from orchestrator.planning.plan import CellPlan, Plan, Trial
from orchestrator.planning.ranking import promotion_order, steady
from orchestrator.store.failure import RECIPE_CAUSES
from search_spaces.cells.cell import Cell, Picker, Values
from search_spaces.cells.distributions import Choice, Distribution, Range
from trainers.identifiers import derive_seed, random_stream

_REDRAWS = 1000
_RECENT_TRIALS, _BEST_OLDER_TRIALS = 150, 50
_LEAST_SHORTFALL = 1e-3


def propose(plan: Plan, entry: CellPlan) -> Values:
    """Values that the cell has not tried yet. The first proposal is the cell's own settings."""
    cell, study = entry.cell, plan.study
    tried = {trial.recipe.id for trial in entry.search}

    def is_new(values: Values) -> bool:
        return cell.recipe(values, study.search.seed).id not in tried

    def is_worth_trying(values: Values) -> bool:
        return is_new(values) and plan.too_big.allows(cell.recipe(values, study.search.seed))

    # Seeded from the trial's number: a fixed seed would repeat the first points on every resume.
    seed = derive_seed(study.search.seed, len(entry.search))
    at_random = min(10, max(4, cell.budget // 3))
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
    if study.search.sampler == "tpe":
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random)
    elif study.search.sampler == "gp":
        sampler = optuna.samplers.GPSampler(seed=seed, n_startup_trials=at_random)
    optuna_study = rebuild(plan, entry, sampler)
    if not entry.search:
        return cell.fit({}, otherwise=_ask(optuna_study)) or {}
    if is_worth_trying(values := cell.draw(_ask(optuna_study))):
        return values
    if cell.all_points:
        order = random_stream(seed).permutation(len(cell.all_points))
        return next(filter(is_worth_trying, (cell.all_points[index] for index in order)))
    optuna_study.sampler = optuna.samplers.RandomSampler(seed)
    # With every digit, since a narrow range may have run out of short values.
    draws = (cell.draw(_ask(optuna_study, short=False)) for _ in range(2 * _REDRAWS))
    # What fits in memory may be too small a part of the space to hit.
    fitting = next(filter(is_worth_trying, islice(draws, _REDRAWS)), None)
    return fitting or next(filter(is_new, draws))


def rebuild(plan: Plan, entry: CellPlan, sampler: optuna.samplers.BaseSampler) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    objectives = plan.study.objectives
    directions = [
        StudyDirection.MAXIMIZE if METRICS[name].higher_is_better else StudyDirection.MINIMIZE
        for name in objectives
    ]
    optuna_study = optuna.create_study(directions=directions, sampler=sampler)
    # Where the baseline has no result yet, the cell's own best stands in for it.
    floor = plan.floor_trial(entry.cell) or entry.most_accurate
    distributions = {key: _optuna_distribution(value) for key, value in entry.cell.space.items()}
    history = _history(plan, entry)
    scored = [trial for trial in history if VALIDATION in trial.measures]
    results = [trial.measures[VALIDATION] for trial in scored]
    table = np.transpose([steady(results, name) for name in objectives])
    values = {
        t: row.tolist() for t, row in zip(scored, table, strict=True) if np.isfinite(row).all()
    }
    needed = {
        trial: needed_tmr(own, floor.measures[VALIDATION], plan.study.tmr_floor) if floor else 0
        for trial, own in zip(scored, results, strict=True)
    }
    told = [_frozen(t, entry.cell, distributions, values.get(t), needed.get(t, 0)) for t in history]
    if isinstance(sampler, optuna.samplers.GPSampler):
        told = _with_every_key(_pruned_as_worst(told, directions), distributions)
    optuna_study.add_trials(told)
    return optuna_study


def _history(plan: Plan, entry: CellPlan) -> list[Trial]:
    """The latest trials and the best of the older ones, so that a proposal's cost is bounded."""
    # A trial that a machine or a file has cut off says nothing about its values.
    known = [
        t for t in entry.search if not t.failure or t.measures or t.failure.cause in RECIPE_CAUSES
    ]
    older, recent = known[:-_RECENT_TRIALS], known[-_RECENT_TRIALS:]
    scored = [trial for trial in older if VALIDATION in trial.measures]
    if len(older) <= _BEST_OLDER_TRIALS or not scored:
        return older[-_BEST_OLDER_TRIALS:] + recent
    order = promotion_order(plan.study, [trial.measures[VALIDATION] for trial in scored])
    return [scored[index] for index in sorted(order[:_BEST_OLDER_TRIALS])] + recent


def _frozen(
    trial: Trial,
    cell: Cell,
    distributions: dict[str, BaseDistribution],
    values: Sequence[float] | None,
    min_tmr: float,
) -> FrozenTrial:
    """One of our trials as Optuna's, with the accuracy floor as its constraint."""
    point: dict[str, Any] = {
        "params": {
            key: _encode(value) if isinstance(cell.space[key], Choice) else value
            for key, value in trial.values.items()
        },
        "distributions": {key: distributions[key] for key in trial.values},
    }
    if values is not None:
        shortfall = min_tmr - (trial.value("tmr") or 0)
        return optuna.create_trial(values=values, constraints={"tmr_floor": shortfall}, **point)
    if trial.job:
        return optuna.create_trial(state=TrialState.RUNNING, **point)
    # Stopped and failed trials are reported as PRUNED. Early values are not final ones, and TPE
    # ignores FAIL. A constraint violation above 1 ranks them below every finished trial.
    shortfall = 2.0 if trial.early is None else 2 - trial.goal / trial.recipe.settings["epochs"]
    return optuna.create_trial(
        state=TrialState.PRUNED, constraints={"tmr_floor": shortfall}, **point
    )


def _pruned_as_worst(
    trials: list[FrozenTrial], directions: Sequence[StudyDirection]
) -> list[FrozenTrial]:
    """Stopped and failed trials as finished ones: under the floor, and the worst in each objective.

    The Gaussian process ignores PRUNED trials, so it would keep returning to where they ended.
    Their values stay on the scale of the others, whose differences it would otherwise lose.
    """
    finished = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    worst, shortfall = [0.0] * len(directions), 1.0
    if finished:
        columns = zip(*(trial.values for trial in finished), strict=True)
        worst = [
            min(column) if direction == StudyDirection.MAXIMIZE else max(column)
            for direction, column in zip(directions, columns, strict=True)
        ]
        shortfalls = [trial.constraints["tmr_floor"] for trial in finished]
        shortfall = max(*shortfalls, float(np.std(shortfalls)), _LEAST_SHORTFALL)
    return [
        optuna.create_trial(
            values=worst,
            constraints={"tmr_floor": shortfall},
            params=trial.params,
            distributions=trial.distributions,
        )
        if trial.state == TrialState.PRUNED
        else trial
        for trial in trials
    ]


def _with_every_key(
    trials: list[FrozenTrial], distributions: dict[str, BaseDistribution]
) -> list[FrozenTrial]:
    """Each trial with a random value for the keys that it lacks, such as K without hard sampling.

    The Gaussian process only models the keys that all trials have. One fixed stand-in would leave
    the key's other values looking unexplored where they mean nothing.
    """
    scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [
        optuna.create_trial(
            state=trial.state,
            values=trial.values,
            constraints=trial.constraints,
            params=scratch.ask(distributions).params | trial.params,
            distributions=distributions,
        )
        for trial in trials
    ]


def _ask(optuna_study: optuna.Study, short: bool = True) -> Picker:
    trial = optuna_study.ask()

    def pick(key: str, distribution: Distribution) -> Any:
        if isinstance(distribution, Choice):
            options = [_encode(option) for option in distribution.options]
            return distribution.options[options.index(trial.suggest_categorical(key, options))]
        suggest = trial.suggest_int if distribution.integer else trial.suggest_float
        value = suggest(key, **_range_arguments(distribution))
        return distribution.tidy(value) if short or distribution.step else value

    return pick


def _optuna_distribution(distribution: Distribution) -> BaseDistribution:
    if isinstance(distribution, Choice):
        return CategoricalDistribution([_encode(option) for option in distribution.options])
    kind = IntDistribution if distribution.integer else FloatDistribution
    return kind(**_range_arguments(distribution))


def _range_arguments(distribution: Range) -> dict[str, Any]:
    low, high = distribution.extremes
    step = int(distribution.step or 1) if distribution.integer else distribution.step
    return {"low": low, "high": high, "log": distribution.log, "step": step}


def _encode(option: Any) -> str:
    """Optuna's choices must be scalars, and ours may be lists or mappings."""
    is_whole = isinstance(option, float) and option.is_integer()
    return json.dumps(int(option) if is_whole else option, sort_keys=True)
