"""Keeps an output under its `disk_limit`, by evicting what can be computed again."""

from collections.abc import Container

from orchestrator.plan import Plan
from orchestrator.store.records import Records


def evict(plan: Plan, records: Records, running: Container[str]) -> int:
    """Returns the bytes still over the limit. Models, measures and running trials always stay."""
    if plan.study.disk_limit is None or (excess := records.bytes() - plan.study.disk_limit) <= 0:
        return 0
    current = {trial.recipe.id: trial for trial in (*plan.stages(), *plan.trials())}
    finals = {trial.recipe.id for trial in plan.trials() if trial.role == "final"}
    pending, searching = plan.pending(), {n for n, e in plan.cells.items() if not e.is_decided}
    candidates = []
    for trial_id, state in records.items():
        if trial_id in running or trial_id in pending:
            continue
        may_go_on = trial_id in current and current[trial_id].cell in searching
        for name, size in state.files.items():
            # The cheapest loss goes first. A checkpoint that may yet be promoted costs the most.
            if name.endswith(".npy"):
                cost = 2 if trial_id in finals else 1
            elif name.startswith("checkpoint-") and name.endswith(".pt"):
                cost = 3 if may_go_on else 0
            else:
                continue
            candidates.append((cost, trial_id in current, trial_id, name, size))
    for *_, trial_id, name, size in sorted(candidates):
        if excess <= 0:
            break
        records.folder(trial_id).evict(name)
        records.refresh(trial_id)
        excess -= size
    return max(0, excess)
