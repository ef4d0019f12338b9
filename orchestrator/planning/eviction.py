"""Keeps an output under its `disk_limit`, by evicting what can be computed again."""

from collections.abc import Container

from orchestrator.planning.plan import Plan
from orchestrator.store.records import Records
from orchestrator.store.trial_folder import is_within_epoch


def evict(plan: Plan, records: Records, running: Container[str]) -> int:
    """Returns the bytes still over the limit. Models, measures and running trials always stay."""
    if plan.study.disk_limit is None or (excess := records.bytes() - plan.study.disk_limit) <= 0:
        return 0
    current = plan.runs()
    finals = {trial.recipe.id for trial in plan.trials() if trial.role != "search"}
    pending, searching = plan.pending(), {n for n, e in plan.cells.items() if not e.is_decided}
    candidates = []
    for trial_id, state in records.items():
        if trial_id in running or trial_id in pending:
            continue
        trial = current.get(trial_id)
        is_stopped = trial is not None and trial.status == "stopped"
        diverged = any(failure.cause == "diverged" for failure in state.failures)
        is_over = (
            state.has_model or diverged or (trial and is_stopped and trial.cell not in searching)
        )
        for name, size in state.files.items():
            # Evict first what is cheapest to compute again. A checkpoint still in use comes last.
            if name.endswith(".npy"):
                cost = 2 if trial_id in finals else 1
            elif name.startswith("checkpoint-") and name.endswith(".pt"):
                # One from within an epoch saves less than that epoch.
                cost = 0 if is_over else 3 if is_stopped or is_within_epoch(name) else 4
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
