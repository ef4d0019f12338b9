"""Finds the highest path that computes what the one below it does."""

from collections.abc import Sequence
from functools import partial

from analysis.errors import reason_of
from orchestrator.jobs.faults import as_failure, device_works, may_be_the_paths
from orchestrator.jobs.path_verdicts import FOLDER, Verdict
from trainers.speed.agreement import disagreement, is_finite
from trainers.speed.paths import COMPILED, HALF, Path, on_path
from trainers.speed.rehearsal import FellBackError, Rehearsal, Trace
from trainers.worker import Worker


def prove(rehearsal: Rehearsal, worker: Worker, paths: Sequence[Path]) -> Verdict | None:
    """None if the tuned path could not be run, and no path below it showed that to be its fault.

    A path that does not fit in memory says nothing of the others: float32 needs more than half
    precision, and eager mode may need more than compiled code.
    """
    below: tuple[Path, Trace] | None = None
    notices: list[str] = []
    for path in paths:
        try:
            trace, fault = rehearsal.run(on_path(worker, path)), None
            if below is not None:
                jittered = partial(rehearsal.run, on_path(worker, below[0]))
                fault = disagreement(trace, below[1], worker.dtype, jittered)
        except Exception as error:
            if as_failure(error).cause == "out_of_memory":
                continue
            if not may_be_the_paths(error) or not (below or device_works(worker.device)):
                raise
            if path == COMPILED and isinstance(error, FellBackError):
                notice = f"torch.compile failed, so the network runs in slower eager mode: {error}"
                return Verdict(
                    paths[paths.index(path) - 1], [*notices, notice], holds_elsewhere=False
                )
            if below is None:
                continue
            trace, fault = {}, reason_of(error)
        if fault and path == HALF and worker.precision != "auto":
            notices.append(
                f"{worker.precision} failed its check against float32 ({fault}). Training uses it "
                "all the same, because `resources.precision` asks for it."
            )
            if not trace:
                return Verdict(path, notices)
        elif fault:
            lower = paths[paths.index(path) - 1]
            return Verdict(lower, [*notices, step_down_notice(path, f"its check ({fault})")])
        if is_finite(trace):
            below = path, trace
    return Verdict(paths[-1], notices) if below and below[0] == paths[-1] else None


def step_down_notice(path: Path, failed: str) -> str:
    return (
        f"Training goes on more slowly without {path}, which failed {failed}. To try it again, "
        f"delete {FOLDER}/ in the output."
    )
