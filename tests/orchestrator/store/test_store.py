"""Files that are damaged, changed, too new, in use, or cannot be written."""

import errno
import json
from dataclasses import replace

import pytest
import torch

from analysis.errors import InputError, StorageError
from orchestrator.jobs.faults import as_failure
from orchestrator.store.files import Files
from orchestrator.store.lock import hold_output
from tests.orchestrator.support import (
    new_planner,
    only_file,
    run_planner,
    run_tracked,
    small_study,
    train,
)

SEARCH = {"trials": 3, "space": {"optimizer.lr": [0.02, 0.05, 0.1]}}


@pytest.mark.parametrize("name", ["checkpoint-0001.pt", "checkpoint-0001.json"])
def test_a_damaged_checkpoint_is_named_and_costs_only_its_own_epochs(tmp_path, name, caplog):
    calm, study = small_study(tmp_path, "output=calm"), small_study(tmp_path)
    (job,) = run_planner(calm)[1]
    train(replace(job, epoch=1, evaluations=()), study)
    damaged = only_file(study, name)
    damaged.write_bytes(damaged.read_bytes()[:200])
    with caplog.at_level("INFO", "fairsweep"):
        run_planner(study)
    assert f"{damaged} is damaged" in caplog.text
    models = [torch.load(only_file(each, "model.pt")) for each in (calm, study)]
    torch.testing.assert_close(*models, rtol=0, atol=0)


def test_a_stage_whose_model_is_gone_is_trained_again(tmp_path):
    study = small_study(tmp_path, "pretrain={epochs: 1}")
    run_planner(study, limit=1)
    only_file(study, "model.pt").unlink()
    plan, jobs = run_planner(study)
    assert [job.recipe.stage is None for job in jobs] == [False, True, False]
    assert next(plan.trials()).status == "finished"


@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_and_fails_no_trial(tmp_path):
    study, jobs = small_study(tmp_path, search=SEARCH), []

    def fills_up(job, study):
        jobs.append(job)
        full = OSError(errno.ENOSPC, "No space left on device")
        return as_failure(full) if len(jobs) == 2 else train(job, study)

    with pytest.raises(StorageError, match=r"No space left on device.*run the same command"):
        run_tracked(study, fills_up)
    plan, later = run_planner(study)
    assert len(jobs) == 2 and later[0] == jobs[1] and len(later) == 3
    assert {trial.status for trial in plan.trials()} == {"finished"}


def test_weights_that_change_during_a_sweep_end_it_and_fail_no_trial(tmp_path):
    run_planner(source := small_study(tmp_path, "output=source"))
    torch.save(weights := torch.load(only_file(source, "model.pt")), tmp_path / "start.pt")

    def after_a_change(job, study):
        torch.save({name: 2 * tensor for name, tensor in weights.items()}, tmp_path / "start.pt")
        return train(job, study)

    with pytest.raises(InputError, match=r"start\.pt has changed"):
        run_planner(small_study(tmp_path, "weights=start.pt"), after_a_change)
    assert not list(tmp_path.glob("runs/small/trials/*/failures"))


def test_a_record_from_a_newer_release_is_refused_and_left_alone(tmp_path):
    study = small_study(tmp_path)
    run_planner(study)
    path = only_file(study, "model.json")
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        new_planner(study)
    assert path.read_text() == newer


def test_a_second_sweep_on_one_output_is_refused(tmp_path):
    files = Files(str(tmp_path))
    with (
        hold_output(files),
        pytest.raises(InputError, match="another sweep is running"),
        hold_output(files),
    ):
        pass
