"""Orders trials by their validation measures: to pick one, or to say which go on training."""

import math
from collections.abc import Sequence

import moocore
import numpy as np
from numpy.typing import NDArray

from analysis.fronts.front import non_dominated
from analysis.measures.metrics import METRICS, Measures
from search_spaces.study import Study


def select(study: Study, results: Sequence[Measures], min_tmr: float | None) -> int:
    """The best by `select` on the front of those above the floor; else the most accurate."""
    tmr = _column(results, "tmr")
    costs = _costs(results, study.objectives)
    costs[~(tmr >= (min_tmr or 0))] = np.nan
    on_front = non_dominated(costs, [False] * len(study.objectives))
    choice = np.where(on_front, _costs(results, [study.select])[:, 0], np.nan)
    # NaN sorts last.
    return int(np.lexsort((-tmr, choice))[0])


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
    return np.stack([_column(results, metric) for metric in metrics], axis=1) * signs
