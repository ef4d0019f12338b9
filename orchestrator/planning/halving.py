"""The stopping rule, successive halving: how far each trial of a search should be trained.

A trial pauses at each rung, and goes on if it is among the best that have reached that rung. No
trial waits for the others, and none is killed: one that is not promoted just has no further job.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from analysis.results.columns import VALIDATION
from orchestrator.planning.ranking import promotion_order
from orchestrator.store.trial_folder import TrialState
from search_spaces.study import Study


@dataclass(frozen=True)
class Entrant:
    """A search trial as halving sees it: its full length, its records, and whether it failed."""

    epochs: int
    state: TrialState
    failed: bool


def goals(study: Study, entrants: Sequence[Entrant], more_to_come: bool) -> list[int]:
    """The epoch that each trial should reach, given the results so far.

    Any stopping rule must keep what was granted (`promoted_to`), pass over failed trials, and train
    at least one trial to its end. It should rank by the measures at a goal epoch: the curves
    between goals use only a sample of validation.
    """
    goal = [entrant.epochs for entrant in entrants]
    early_stop = study.search.early_stop
    assert early_stop is not None
    validation = study.data.evaluation[VALIDATION].id
    climbing = list(range(len(entrants)))
    for share in early_stop.rungs:
        scored, results, past, unscored = [], [], set(), 0
        for index in climbing:
            entrant, state = entrants[index], entrants[index].state
            if entrant.failed:
                # A failed trial takes no place in the ranking.
                goal[index] = entrant.epochs
                continue
            rung, reached = max(1, round(share * entrant.epochs)), len(state.epochs)
            is_paused = not state.has_model and (reached, validation) in state.measures
            if is_paused and reached > rung and (rung, validation) not in state.measures:
                # The rungs have been moved since it paused. It competes with what it has.
                rung = reached
            goal[index] = rung
            if rung == entrant.epochs or max(reached, state.promoted_to) > rung:
                past.add(index)
            if (measures := state.measures.get((rung, validation))) is not None:
                scored.append(index)
                results.append(measures)
            elif index not in past:
                unscored += 1
        more_to_come = more_to_come or unscored > 0
        # Rounded up only at the end, so that at least one trial is always trained in full.
        places = early_stop.keep * (len(climbing) - unscored)
        quota = math.floor(places + 1e-9) if more_to_come else math.ceil(places - 1e-9)
        # A trial that was promoted before an edit changed the scoring still uses up a place.
        quota = max(0, quota - len(past.difference(scored)))
        best = [scored[place] for place in promotion_order(study, results)[:quota]] if quota else []
        climbing = sorted(past.union(best))
    for index in climbing:
        goal[index] = entrants[index].epochs
    return goal
