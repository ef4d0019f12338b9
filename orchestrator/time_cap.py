"""Ends the searches evenly, early enough for the final seeds to finish within `max_hours`."""

from orchestrator.estimates import Estimates
from orchestrator.plan import CellPlan, Plan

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


def closing_share(plan: Plan, entry: CellPlan) -> float | None:
    """The share of their budgets at which all searches must end, or None if this cell may go on."""
    reached = max(len(e.search) / e.budget for e in plan.cells.values() if e.budget)
    wanted = (len(entry.search) + 1) / entry.budget
    # A cell may always catch up with the others. Only a new round must fit, and fit whole.
    if plan.study.max_hours is None or wanted <= reached or not entry.search:
        return None
    clock, summed = time_spent(plan)
    if not summed:
        return None
    # At the pace so far, which takes in the cluster's size and every overhead.
    needed = Estimates(plan).seconds_left(wanted) * clock / summed
    return reached if clock + needed > plan.study.max_hours * 3600 else None
