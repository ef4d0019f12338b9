"""Damage, a full disk, the disk limit, estimates, reasons to train again, and `status`."""

import errno
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from analysis.errors import InputError, StorageError
from orchestrator.commands import status
from orchestrator.commands.plan import summarise
from orchestrator.job import as_failure
from orchestrator.store.files import Files
from orchestrator.store.lock import hold_output
from tests.orchestrator.support import new_schedule, run_schedule, run_tracked, small_study, train
from trainers.assembly import Assembly
from trainers.footprint import footprint

SEARCH = {"trials": 3, "space": {"optimizer.lr": [0.02, 0.05, 0.1]}}


def summary_of(study):
    schedule = new_schedule(study)
    return summarise(schedule.plan(), schedule.records)


def only(study, pattern):
    (path,) = Path(study.output).glob(f"trials/*/{pattern}")
    return path


@pytest.mark.parametrize("name", ["checkpoint-0001.pt", "checkpoint-0001.json"])
def test_a_damaged_checkpoint_is_named_and_costs_only_its_own_epochs(
    tmp_path, name, capsys, caplog
):
    calm, study = small_study(tmp_path, "output=calm"), small_study(tmp_path)
    (job,) = run_schedule(calm)[1]
    train(replace(job, epoch=1, evaluations=()), study)
    damaged = only(study, name)
    damaged.write_bytes(damaged.read_bytes()[:200])
    with caplog.at_level("INFO", "fairsweep"):
        run_schedule(study)
    assert f"{damaged} is damaged" in caplog.text + capsys.readouterr().out
    models = [torch.load(only(each, "model.pt")) for each in (calm, study)]
    torch.testing.assert_close(*models, rtol=0, atol=0)


def test_a_stage_whose_model_is_gone_is_trained_again(tmp_path):
    study = small_study(tmp_path, "pretrain={epochs: 1}")
    run_schedule(study, limit=1)
    only(study, "model.pt").unlink()
    plan, jobs = run_schedule(study)
    assert [job.recipe.stage is None for job in jobs] == [False, True, False]
    assert next(plan.trials()).status == "finished"


def test_a_full_disk_stops_the_sweep_and_fails_no_trial(tmp_path):
    study, jobs = small_study(tmp_path, search=SEARCH), []

    def fills_up(job, study):
        jobs.append(job)
        full = OSError(errno.ENOSPC, "No space left on device")
        return as_failure(full) if len(jobs) == 2 else train(job, study)

    with pytest.raises(StorageError, match=r"No space left on device.*run the same command"):
        run_tracked(study, fills_up)
    plan, later = run_schedule(study)
    assert len(jobs) == 2 and later[0] == jobs[1] and len(later) == 3
    assert {trial.status for trial in plan.trials()} == {"finished"}


def stored_bytes(study, pattern="*"):
    files = Path(study.output, "trials").rglob(pattern)
    return sum(path.stat().st_size for path in files if path.is_file())


def test_the_disk_limit_evicts_checkpoints_then_embeddings_and_never_a_model(tmp_path):
    search = SEARCH | {"early_stop": {"rungs": [0.5], "keep": 0.3}}
    free = small_study(tmp_path, search=search)
    run_schedule(free)
    models, embeddings = stored_bytes(free, "model.pt"), stored_bytes(free, "*.npy")
    limit = stored_bytes(free) - stored_bytes(free, "checkpoint-*.pt") - embeddings // 3
    limited = small_study(tmp_path, f"disk_limit={limit}B", search=search)
    before = run_tracked(limited, work=pytest.fail).results
    assert stored_bytes(limited) <= limit and stored_bytes(limited, "checkpoint-*.pt") == 0
    assert 0 < stored_bytes(limited, "*.npy") < embeddings
    tight = small_study(tmp_path, "disk_limit=1kB", search=search)
    assert run_tracked(tight, work=pytest.fail).results.equals(before)
    assert stored_bytes(tight, "*.npy") == 0 and stored_bytes(tight, "model.pt") == models
    # The embeddings come back from the models.
    more = small_study(tmp_path, "data.test.unseen.fmr=0.2", search=search)
    assert [job.evaluations for job in run_schedule(more)[1]] == [("unseen",)] * 2


def test_the_checkpoint_of_an_unfinished_run_outlasts_embeddings(tmp_path):
    study = small_study(tmp_path, "seeds=[0, 1]")
    train(replace(new_schedule(study).plan().ready()[1].job, epoch=1, evaluations=()), study)
    run_schedule(small_study(tmp_path))
    limit = stored_bytes(study) - 1000
    run_tracked(small_study(tmp_path, f"disk_limit={limit}B"), work=pytest.fail)
    assert stored_bytes(study) <= limit and only(study, "checkpoint-0001.pt")


def test_weights_that_change_during_a_sweep_end_it_and_fail_no_trial(tmp_path):
    run_schedule(source := small_study(tmp_path, "output=source"))
    torch.save(weights := torch.load(only(source, "model.pt")), tmp_path / "start.pt")

    def after_a_change(job, study):
        torch.save({name: 2 * tensor for name, tensor in weights.items()}, tmp_path / "start.pt")
        return train(job, study)

    with pytest.raises(InputError, match=r"start\.pt has changed"):
        run_schedule(small_study(tmp_path, "weights=start.pt"), after_a_change)
    assert not list(tmp_path.glob("runs/small/trials/*/failures"))


def test_plan_foresees_the_runs_epochs_and_disk_and_learns_the_pace(tmp_path):
    study = small_study(tmp_path, search=SEARCH)
    before = summary_of(study)
    assert (before["runs_left"], before["epochs_left"]) == (4, 8) and before["hours_assume"]
    epochs = next(run_schedule(study, limit=1)[0].trials()).state.epochs
    during = summary_of(study)
    seconds = sum(epoch.seconds for epoch in epochs)
    assert during["hours_left"] * 3600 == pytest.approx(3 * seconds) and not during["hours_assume"]
    run_schedule(study)
    assert 0.3 * before["bytes_left"] < stored_bytes(study) <= before["bytes_left"]
    assert summary_of(study)["bytes_left"] == 0


@pytest.mark.parametrize("backbone", ["tiny", "iresnet18"])
def test_the_operation_count_is_torchs_own(tmp_path, backbone):
    study = small_study(tmp_path, f"backbone={backbone}")
    parts = Assembly(study.cells[0].settings({}), study.data)
    with FlopCounterMode(display=False) as counter:
        parts.build("backbone").eval()(torch.zeros(1, 3, 16, 16))
    assert footprint(parts).flops == counter.get_total_flops()


@pytest.mark.parametrize("search", [{}, SEARCH])
def test_plan_says_why_it_trains_again(tmp_path, search):
    def study(*overrides, margin=0.1):
        (tmp_path / "reasoned.py").write_text(
            "import fairsweep\nclass Mine(fairsweep.MarginHead):\n"
            f"    def lower(self, cosine, features, batch): return cosine - {margin}\n"
        )
        return small_study(tmp_path, "head=reasoned:Mine", *overrides, search=search)

    def reasons(study):
        return summary_of(study)["cells"][0]["trains_again"]

    run_schedule(study(), limit=1)
    assert reasons(study("seeds=[0, 1]")) == []
    assert reasons(study("data.split_seed=1")) == ["the training data or their split changed"]
    assert reasons(study(margin=0.2)) == ["the plug-in reasoned:Mine was edited"]
    (tmp_path / "reasoned.py").unlink()
    sys.path.remove(str(tmp_path))


def test_status_shows_progress_failures_and_the_front_without_torch(tmp_path, capsys):
    study = small_study(
        tmp_path, variants={"Bad": {"optimizer.lr": 1e30}, "Good": {}}, seeds=[0, 1]
    )
    run_tracked(study, limit=3)
    script = (
        f"import sys; from orchestrator.cli import app; app(['status', {study.output!r}], "
        "standalone_mode=False); assert not {'torch', 'ray', 'mlflow'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for expected in ("small: not running", "up to 1 run", "Bad seed 1: the loss became", "*  Good"):
        assert expected in done.stdout
    with hold_output(Files(study.output)):
        status.run(study.output)
    assert "small: running" in capsys.readouterr().out
    with pytest.raises(InputError, match="no sweep has run"):
        status.run(str(tmp_path))
