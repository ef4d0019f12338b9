"""Jobs on a tuned path on the CPU, with faults planted in it."""

from contextlib import contextmanager, nullcontext
from unittest import mock

from orchestrator.jobs.job import Workspace
from orchestrator.jobs.run import run_job
from orchestrator.store.files import Files
from tests.orchestrator.jobs.test_checkpoints import first_job, state_of
from tests.trainers.speed.support import RecordedOperations
from trainers.loop import Training
from trainers.speed.compiler import _eager
from trainers.speed.rehearsal import _Solo
from trainers.worker import Worker

GRAPHED = {"compile": True, "graph": True}


def run(study, **worker):
    """Train the study's first job, and return its last epoch's record."""
    job = first_job(study)
    run_job(job, Workspace.of(study, Files(study.output)), Worker(**worker))
    return state_of(study, job).epochs[-1]


@contextmanager
def stand_ins(kernel=lambda output: output, graph=RecordedOperations):
    """Nothing is really compiled. A "compiled" block's output goes through `kernel`."""

    def compiled(function):
        if function is not _eager:
            return function
        return lambda *arguments: kernel(function(*arguments))

    with (
        mock.patch("trainers.speed.compiler._compiled", compiled),
        mock.patch("trainers.loop.CudaGraph", graph),
        # Eager mode on a CPU has kernels of its own, which round differently.
        mock.patch("trainers.network.cpu_kernels", nullcontext),
    ):
        yield


def card(of_others=0):
    """A GPU of 16 GB, for the message of a job that runs out of memory."""
    return mock.patch("orchestrator.jobs.gpu_memory._card", return_value=("a T4", 16e9, of_others))


def wrong_backward(output):
    """The right values, and a gradient of the wrong sign."""
    return 2 * output.detach() - output


def is_rehearsal(training):
    return isinstance(training.worker, _Solo)


@contextmanager
def failing(when, error=None):
    """Fail in the steps that `when(training, number)` picks, after the weights have changed."""
    update = Training.update

    def broken(training, step):
        losses = update(training, step)
        if when(training, step.number):
            raise error or RuntimeError("planted")
        return losses

    with mock.patch.object(Training, "update", broken):
        yield
