"""A machine's failure is never taken for the recipe's."""

import errno
import json
import os
from pathlib import Path

import optuna
import pytest
from torch.distributed import DistBackendError

from analysis.errors import ClusterError, InputError
from orchestrator.jobs.faults import as_failure
from orchestrator.planning.cpu_guard import refuse_days_on_cpus
from orchestrator.planning.search import rebuild
from orchestrator.store.failure import Failure
from tests.orchestrator.support import SMALL, by_formula, new_planner, run_planner, small_study

SPACE = {"optimizer.lr": {"low": 0.01, "high": 0.5}}
FINE = {"tmr": 0.9, "fpd": 0.1, "fnd": 0.1}
LOST = Failure("lost", "its worker died")


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError(
            "[gloo/transport/tcp/pair.cc:538] Read error [10.0.0.2]:9: Connection reset by peer"
        ),
        RuntimeError("Connection closed by peer [10.0.0.2]:4711"),
        DistBackendError("NCCL error in: NCCLUtils.cpp:77, unhandled system error"),
        RuntimeError(
            "CUDA error: uncorrectable ECC error encountered\nCUDA kernel errors might be"
        ),
        RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"),
        RuntimeError("DataLoader worker (pid 71) is killed by signal: Bus error."),
        OSError(errno.ESTALE, os.strerror(errno.ESTALE)),
        OSError(errno.EROFS, os.strerror(errno.EROFS)),
        ConnectionResetError(104, "Connection reset by peer"),
    ],
)
def test_faults_of_the_network_the_device_and_the_loaders_are_the_machines(error):
    assert as_failure(error).cause == "machine"


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: device-side assert triggered"),
        RuntimeError("mat1 and mat2 shapes cannot be multiplied (32x64 and 128x10)"),
        KeyError("timeout"),
    ],
)
def test_a_bug_stays_the_recipes(error):
    assert as_failure(error).cause == "error"


@pytest.mark.parametrize(
    ("failure", "runs"),
    [
        (Failure("error", "RuntimeError: Connection reset by peer"), 1),
        (Failure("out_of_memory", "out of memory: Ray ended the worker to save its node"), 1),
        (Failure("error", "RuntimeError: shapes differ"), 0),
    ],
)
def test_what_a_released_sweep_blamed_on_the_recipe_is_tried_again(tmp_path, failure, runs):
    study = small_study(tmp_path)
    run_planner(study, lambda *_: failure)
    (file,) = Path(study.output).glob("trials/*/failures/*.json")
    record = json.loads(file.read_text())
    del record["steps"], record["nodes"]
    record["resources"] = (
        '{"workers":1,"gpus":null,"cpus":null,"launcher":"auto","precision":"auto",'
        '"compile":null,"pixel_cache":null}'
    )
    file.write_text(json.dumps(record))
    assert len(run_planner(study, by_formula(lambda *_: FINE))[1]) == runs


def test_the_search_learns_from_a_divergence_and_not_from_a_lost_worker(tmp_path):
    study = small_study(tmp_path, search={"trials": 3, "space": SPACE})
    fates, outcomes = iter([FINE, LOST, Failure("diverged", "nan")]), {}

    def score(settings, *_):
        rate = settings["optimizer.lr"]
        return outcomes.get(rate) or outcomes.setdefault(rate, next(fates))

    plan, _ = run_planner(study, by_formula(score))
    told = rebuild(plan, plan.cells["small"], optuna.samplers.RandomSampler()).trials
    assert [outcomes[trial.params["optimizer.lr"]] == LOST for trial in told] == [False, False]


def test_broken_machines_stop_the_sweep_before_it_spends_the_searchs_budget(tmp_path):
    study = small_study(tmp_path, search={"trials": 20, "space": SPACE})
    with pytest.raises(ClusterError, match=r"3 trials in a row failed.*its worker died"):
        run_planner(study, lambda *_: LOST)
    assert len(new_planner(study).records.proposals) == 3
    plan, _ = run_planner(study, by_formula(lambda *_: FINE))
    assert {trial.status for trial in plan.trials()} == {"finished"}


def test_one_cell_that_crashes_its_workers_stops_no_other(tmp_path):
    variants = {"Crashing": {"head.margin": 0.1}, "Fine": {}}
    study = small_study(tmp_path, variants=variants, seeds=[0, 1, 2, 3])
    work = by_formula(lambda settings, *_: LOST if settings["head.margin"] == 0.1 else FINE)
    plan, _ = run_planner(study, work)
    statuses = {name: {trial.status for trial in cell.trials} for name, cell in plan.cells.items()}
    assert statuses == {"Crashing": {"failed"}, "Fine": {"finished"}}


def test_days_on_cpus_are_refused_unless_they_were_asked_for(tmp_path):
    large = {"trial": SMALL["trial"] | {"backbone": "iresnet50", "image_size": 112, "epochs": 900}}
    with pytest.raises(InputError, match=r"no GPU.* hours.*resources.gpus: 0"):
        refuse_days_on_cpus(new_planner(small_study(tmp_path, **large)).plan(), 64, 1)
    for study in (small_study(tmp_path, "resources.gpus=0", **large), small_study(tmp_path)):
        refuse_days_on_cpus(new_planner(study).plan(), 1, 1)
