"""A batch that does not fit in GPU memory fails once."""

from pathlib import Path

import pytest
import torch

from orchestrator.jobs.gpu_memory import demand_of
from tests.orchestrator.jobs.planted import card, failing
from tests.orchestrator.support import by_formula, new_planner, run_planner, small_study, train

SCORES = by_formula(lambda *_: {"tmr": 0.5, "fpd": 0.1, "fnd": 0.1})
RATE = {"optimizer.lr": {"low": 0.01, "high": 0.1}}


def sweep(study, fits=0, of_others=0):
    """Batches up to the size that `fits` succeed. Returns the plan, and the jobs' batch sizes."""

    def work(job, study):
        return (SCORES if job.recipe.settings["batch_size"] <= fits else train)(job, study)

    with card(of_others), failing(lambda *_: True, torch.OutOfMemoryError()):
        plan, jobs = run_planner(study, work)
    return plan, [job.recipe.settings["batch_size"] for job in jobs]


def test_one_trial_fails_with_the_numbers_and_its_like_are_not_started(tmp_path):
    variants = {"Larger": {"batch_size": 64, "head.margin": 0.1}, "Smaller": {"batch_size": 16}}
    study = small_study(tmp_path, seeds=[0, 1], variants={"Own": {}} | variants)
    plan, sizes = sweep(study, fits=16)
    assert sorted(sizes) == [16, 16, 32]
    first, *others = (trial for trial in plan.trials() if trial.failure)
    assert first.failure.message == (
        "out of memory: batch_size 32 of tiny at 16 pixels, on 1 worker(s), does not fit in the "
        "16.0 GB of a T4. To go on, lower `batch_size`, raise `resources.workers`, or choose a "
        "smaller backbone"
    )
    assert len(others) == 3 and all("not started" in each.failure.message for each in others)
    assert all(Path(study.output, each.failure_log).exists() for each in others)
    assert sweep(study)[1] == []
    assert new_planner(study, retry_failed=True).plan().runs_left() == 4


def test_a_gpu_that_others_fill_says_nothing_of_other_trials(tmp_path):
    plan, sizes = sweep(small_study(tmp_path, seeds=[0, 1]), of_others=9e9)
    assert sizes == [32, 32]
    assert "other processes hold 9.0 GB" in next(plan.trials()).failure.message


def test_a_search_in_which_nothing_fits_keeps_its_budget(tmp_path):
    search = {"trials": 6, "space": RATE}
    plan, sizes = sweep(small_study(tmp_path, search=search))
    assert sizes == [32] and len(plan.cells["small"].search) == 1
    plan, _ = sweep(small_study(tmp_path, "resources.workers=2", search=search), fits=32)
    assert [trial.failure for trial in plan.cells["small"].search] == [None] * 6


@pytest.mark.parametrize(("more", "trials"), [(RATE, 6), ({}, 2)])
def test_a_search_spends_its_budget_on_what_fits(tmp_path, more, trials):
    search = {"trials": 6, "space": {"batch_size": [16, 32, 48, 64]} | more}
    plan, sizes = sweep(small_study(tmp_path, search=search), fits=16)
    assert sizes[0] == 32 and set(sizes[1:]) == {16}
    assert len(plan.cells["small"].search) == trials


def test_early_stopping_trains_the_only_trial_that_fits_to_its_end(tmp_path):
    search = {"trials": 6, "space": {"batch_size": [16, 32, 48, 64]}, "early_stop": True}
    plan, _ = sweep(small_study(tmp_path, "epochs=8", search=search), fits=16)
    assert plan.cells["small"].selected == {"batch_size": 16}


def test_a_trial_that_fitted_for_an_epoch_says_nothing_of_others(tmp_path):
    with card(), failing(lambda training, _: training.epoch, torch.OutOfMemoryError()):
        _, jobs = run_planner(small_study(tmp_path, seeds=[0, 1]))
    assert len(jobs) == 2


@pytest.mark.parametrize(
    "key", ["image_size=8", "head.sample_rate=0.5", "optimizer.backbone_rate=0", "optimizer=adamw"]
)
def test_settings_that_change_the_memory_are_judged_apart(tmp_path, key):
    one, other = (small_study(tmp_path, *keys).cells[0].recipe({}, 0) for keys in ([], [key]))
    assert demand_of(one) != demand_of(other)
