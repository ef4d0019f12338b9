"""One of two ranks that embed and score together. Each notes what it did, for the tests to read."""

import errno
import json
import shutil
from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import torch
from torch import distributed

from analysis.measures.scores import Reduction
from analysis.protocols.base import ScoredSet
from orchestrator.jobs.faults import as_failure
from orchestrator.jobs.job import Workspace
from orchestrator.jobs.run import run_job
from orchestrator.store.files import Files
from orchestrator.store.trial_folder import TrialFolder
from tests.orchestrator.jobs.test_checkpoints import state_of
from tests.orchestrator.support import SMALL, new_planner, small_study
from tests.support import join_two_ranks
from trainers import embed
from trainers.ranks import OtherRankError
from trainers.worker import Worker

POSTPROCESS = [{"name": "dam_like", "neighbours": count} for count in (2, 3)]


def study_of(own, folder, case, *overrides):
    keys = {"output": str(folder / case), "trial": SMALL["trial"] | {"image_size": 8}}
    model = str(folder / "theirs.onnx")
    if case == "trained":
        keys["postprocess"] = POSTPROCESS
    if case in ("frozen", "reference"):
        keys |= {"references": {"Theirs": model}, "data": SMALL["data"] | {"test": {}}}
    if case == "frozen":
        backbone = {"name": "pretrained", "model": model, "frozen": True}
        keys["trial"]["backbone"] = backbone
    return small_study(own, *overrides, **keys)


def jobs_of(study):
    """Those of a study that has yet to begin."""
    planner = new_planner(replace(study, output=f"{study.output}-unused"))
    return [trial.job for trial in planner.plan().ready()]


def spy(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


def main(rank, folder, _):
    torch.set_num_threads(1)
    (own := folder / str(rank)).mkdir()

    def run(case, planted=None, study=None):
        study, failure = study or study_of(own, folder, case), None
        jobs, workspace = jobs_of(study), Workspace.of(study, Files(study.output))
        with (
            spy(embed, "embed_views") as embedded,
            spy(Reduction, "_add_block") as blocks,
            spy(ScoredSet, "assess") as assessed,
            spy(Files, "write") as writes,
            planted or nullcontext(),
        ):
            try:
                for job in jobs:
                    run_job(job, workspace, Worker(rank=rank, count=2))
            except OtherRankError:
                failure = "the other rank"
            except Exception as error:
                failure = as_failure(error).cause
        seen = {
            "failure": failure,
            "epochs": len(state_of(study, jobs[0]).epochs),
            "images": sum(len(call.args[1]) for call in embedded.call_args_list),
            "blocks": blocks.call_count,
            "assessed": assessed.call_count,
            "writes": writes.call_count,
        }
        (own / f"{case}.json").write_text(json.dumps(seen))
        distributed.barrier()

    def on(ranks, owner, name, effect):
        return (
            mock.patch.object(owner, name, mock.Mock(side_effect=effect)) if rank in ranks else None
        )

    run("trained")
    run("frozen")
    run("reference")
    if rank == 0:
        shutil.copytree(folder / "trained", folder / "copy")
    distributed.barrier()
    run("another fmr", study=study_of(own, folder, "copy", "fmr=0.2"))

    unreadable = OSError("0.png cannot be read")
    run("bad image", on([1], embed, "Pixels", unreadable))
    run("bad image on both", on([0, 1], embed, "Pixels", unreadable))
    run("diverged", on([1], embed, "_features", lambda net, x, _: net(x) * torch.nan))
    run("no memory for a block", on([1], Reduction, "_add_block", MemoryError()))
    run("full disk", on([0], TrialFolder, "write_evidence", OSError(errno.ENOSPC, "full")))


if __name__ == "__main__":
    with join_two_ranks() as arguments:
        main(*arguments)
