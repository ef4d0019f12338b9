"""One of two ranks, of which only the second has a faulty path."""

from unittest import mock

import pytest
from torch import distributed

from orchestrator.jobs.faults import as_failure
from orchestrator.jobs.job import Workspace
from orchestrator.jobs.run import run_job
from orchestrator.store.files import Files
from tests.orchestrator.jobs.planted import failing, is_rehearsal, stand_ins
from tests.orchestrator.jobs.test_checkpoints import assert_same_outcome, first_job, state_of
from tests.orchestrator.support import small_study
from tests.support import join_two_ranks
from trainers.errors import MachineError
from trainers.worker import Worker


def main(rank, folder, _):
    (own := folder / str(rank)).mkdir()

    def study(name):
        return small_study(own, "image_size=8", "pair_loss=descon", f"output={folder / name}")

    job = first_job(study("plain"))

    def run(name, **worker):
        ours = study(name)
        try:
            run_job(
                job, Workspace.of(ours, Files(ours.output)), Worker(rank=rank, count=2, **worker)
            )
        finally:
            distributed.barrier()
        return state_of(ours, job).epochs[-1]

    run("plain")
    assert run("sound", compile=True).hardware == "2 x CPU, float32, compiled"

    with failing(lambda training, _: rank == 1 and training.worker.compiles):
        epoch = run("check", compile=True)
    assert epoch.hardware == "2 x CPU, float32" and "Another worker" in epoch.notices[0]
    assert_same_outcome(study("check"), study("plain"), job)

    # The first rank's error stands for the connection that the second one's exit would break.
    error = [RuntimeError("Connection closed by peer"), None][rank]
    with failing(lambda t, n: t.worker.compiles and not is_rehearsal(t) and n == 1, error):
        with pytest.raises([RuntimeError, MachineError][rank]) as raised:
            run("later", compile=True)
        assert as_failure(raised.value).steps_down == bool(rank)
        assert run("later", compile=True).hardware == "2 x CPU, float32"
    assert_same_outcome(study("later"), study("plain"), job)


if __name__ == "__main__":
    with (
        join_two_ranks() as arguments,
        stand_ins(),
        # Each rank is on hardware of its own, and so has its own verdicts.
        mock.patch("platform.machine", return_value=str(arguments[0])),
    ):
        main(*arguments)
