"""One of two ranks that run real jobs: python -m tests.orchestrator.jobs.two_workers RANK FOLDER"""

from unittest import mock

import pytest
import torch
from torch import distributed

from tests.orchestrator.jobs.test_checkpoints import KEYS, attempt, first_job, state_of
from tests.orchestrator.support import small_study
from tests.support import join_two_ranks
from trainers import loop
from trainers.errors import MachineError


def main(rank, folder, _):
    torch.set_num_threads(1)
    (own := folder / f"rank-{rank}").mkdir()

    def study(name):
        return small_study(own, *KEYS, f"output={folder / name}")

    job = first_job(study("calm"))

    def run(name, steps=None, **worker):
        taken = attempt(study(name), job, steps, rank=rank, count=2, **worker)
        distributed.barrier()
        return taken

    loop.STEPS_PER_SYNC = 2
    run("calm between syncs", checkpoint_seconds=600)
    # The third step comes after the last sync, and so is taken again.
    assert [run("broken between syncs", 3)[0], run("broken between syncs")[0]] == [0, 2]

    loop.STEPS_PER_SYNC = 1
    steps = len(run("calm", checkpoint_seconds=600))
    # The ranks' clocks disagree as much as they can about when to save.
    for first in range(0, steps, 3):
        assert run("broken", 3, checkpoint_seconds=600 * rank)[0] == first
    run("left", 2)

    with pytest.raises(MachineError, match="do not see the same checkpoint"):
        run(["left", "empty"][rank])

    with mock.patch("trainers.worker.best_precision", return_value=["bf16", "fp16"][rank]):
        run("mixed")
    epoch = state_of(study("mixed"), job).epochs[-1]
    assert epoch.hardware == "2 x CPU, float16"
    assert "Another worker's device has no bf16" in epoch.notices[0]


if __name__ == "__main__":
    with join_two_ranks() as arguments:
        main(*arguments)
