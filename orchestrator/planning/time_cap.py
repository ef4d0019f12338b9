"""Ends the searches evenly, early enough for the final seeds to finish within `max_hours`."""

import math

from orchestrator.planning.forecast import Forecast
from orchestrator.planning.plan import Plan

# A longer pause between epochs means that no sweep was running.
_LONGEST_OVERHEAD = 120.0


def time_spent(plan: Plan) -> tuple[float, float]:
    """Seconds on the clock over all invocations, and seconds summed over the runs."""
    states = {trial.recipe.id: trial.state for trial in (*plan.stages(), *plan.trials())}
    spans = sorted((e.time - e.seconds, e.time) for state in states.values() for e in state.epochs)
    clock, reached = 0.0, -float("inf")
    for start, end in spans:
        clock += max(0, end - (reached if start - reached <= _LONGEST_OVERHEAD else start))
        reached = max(reached, end)
    return clock, sum(end - start for start, end in spans)


def fits(plan: Plan, share: float, max_hours: float) -> bool:
    """Whether all searches can reach this share of their trials, and the final seeds still run."""
    clock, summed = time_spent(plan)
    if not summed:
        return True
    # At the pace so far, which takes in the cluster's size and every overhead.
    return clock + Forecast(plan).seconds_left(share) * clock / summed <= max_hours * 3600


def closing_counts(plan: Plan, share: float) -> dict[str, int]:
    """Each search's trials, by its key, if all end just short of this share."""
    return {
        entry.cell.key: max(1, len(entry.search), math.ceil(share * entry.budget - 1e-9) - 1)
        for entry in plan.cells.values()
        if entry.budget
    }
