"""Orders trials by their validation measures: to pick one, or to say which go on training."""

import math
from collections.abc import Callable, Sequence

import moocore
import numpy as np
from numpy.typing import NDArray

from analysis.fronts.floors import needed_tmr
from analysis.fronts.front import non_dominated
from analysis.measures.metrics import BAND, GAUSSIAN_FPD, METRICS, Measures
from analysis.measures.people import steadier_column
from search_spaces.study import Study

# The standard errors by which a more accurate trial may be worse in `select`, and still be picked.
# Half of one gives up too much of the gain: see "Search" in docs/results.md.
ALLOWANCE = 0.25


def to_confirm(
    study: Study,
    results: Sequence[Measures],
    floor: Measures | None,
    noise_between: Callable[[int, int], float],
    harms_a_group: Callable[[int], bool],
) -> list[int]:
    """The trials to train again on the final seeds: the pick, then others spread along the front.

    The front is that of the trials above the floors. The pick is its most accurate member whose
    `select` measure is within `ALLOWANCE` standard errors of the best. If no trial is above the
    floors, it is the most accurate trial. `floor` is what the trial that sets the floor measured.
    """
    tmr, costs = steady(results, "tmr"), _costs(results, study.objectives)
    needed = [needed_tmr(own, floor, study.tmr_floor) if floor else 0 for own in results]
    costs[~(_column(results, "tmr") >= needed)] = np.nan
    while True:
        front = np.flatnonzero(non_dominated(costs, [False] * len(study.objectives))).tolist()
        if not (harmful := list(filter(harms_a_group, front))):
            break
        costs[harmful] = np.nan
    if not front:
        # NaN sorts last.
        return [int(np.argsort(-tmr, kind="stable")[0])]
    choice = _costs(results, [study.select])[:, 0]
    best = front[np.lexsort((-tmr[front], choice[front]))[0]]
    more_accurate = (trial for trial in front if tmr[trial] > tmr[best])
    as_good = [
        t for t in more_accurate if choice[t] - choice[best] <= ALLOWANCE * noise_between(t, best)
    ]
    chosen = [max(as_good, key=tmr.__getitem__, default=best)]
    places = costs / np.where((span := np.ptp(costs[front], axis=0)) > 0, span, 1)
    while len(chosen) < study.search.confirm and (rest := [t for t in front if t not in chosen]):
        gaps = np.linalg.norm(places[rest, None] - places[chosen], axis=2).min(axis=1)
        chosen.append(rest[int(gaps.argmax())])
    return chosen


def has_band(measures: Measures) -> bool:
    """False for a trial that version 0.1.0 scored."""
    return f"{BAND}tmr" in measures


def steady(results: Sequence[Measures], metric: str) -> NDArray[np.float64]:
    """A metric's low-noise estimate. FPD has two, whose mean picks better than the band alone."""
    values = _column(results, steady_column(results, metric))
    if metric == "fpd" and all(GAUSSIAN_FPD in measures for measures in results):
        return (values + _column(results, GAUSSIAN_FPD)) / 2
    return values


def steady_column(results: Sequence[Measures], metric: str) -> str:
    """A metric's low-noise form: by person where a few people hold the pairs, else its band's."""
    if (weighted := steadier_column(results, metric)) != metric:
        return weighted
    return BAND + metric if all(BAND + metric in measures for measures in results) else metric


def promotion_order(study: Study, results: Sequence[Measures]) -> list[int]:
    """Best first: by Pareto rank, and within a rank the ends of the front before its middle.

    A ranking by one objective would cut off the fair but less accurate end. Trials under the
    floor, here a share of the best TMR at this rung, come last: a poor model looks fair.
    """
    tmr, costs = _column(results, "tmr"), _costs(results, study.objectives)
    eligible = (tmr >= study.tmr_floor * np.nanmax(tmr, initial=0)) & ~np.isnan(costs).any(axis=1)
    rank, room = np.full(len(results), math.inf), np.zeros(len(results))
    if eligible.any():
        # moocore wants at least two columns.
        rank[eligible] = moocore.pareto_rank(np.pad(costs[eligible], ((0, 0), (0, 1))))
    for level in np.unique(rank[eligible]):
        room[rank == level] = _crowding_distance(costs[rank == level])
    choice = np.where(eligible, _costs(results, [study.select])[:, 0], 0)
    return np.lexsort((-tmr, choice, -room, rank)).tolist()


def _crowding_distance(costs: NDArray[np.float64]) -> NDArray[np.float64]:
    """How far each point of a front is from its neighbours, as NSGA-II measures it."""
    distance = np.zeros(len(costs))
    for column in costs.T:
        order = np.argsort(column, kind="stable")
        span = column[order[-1]] - column[order[0]] or 1
        distance[order[1:-1]] += (column[order[2:]] - column[order[:-2]]) / span
        distance[order[[0, -1]]] = math.inf
    return distance


def _column(results: Sequence[Measures], metric: str) -> NDArray[np.float64]:
    return np.array([measures.get(metric) for measures in results], np.float64)


def _costs(results: Sequence[Measures], metrics: Sequence[str]) -> NDArray[np.float64]:
    signs = [-1 if METRICS[metric].higher_is_better else 1 for metric in metrics]
    return np.stack([steady(results, metric) for metric in metrics], axis=1) * signs
