"""What a sweep shows while its trials run."""

import io
import logging
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
from rich.console import Console

from analysis.io.progress import doing
from orchestrator import silence, sweep_progress
from orchestrator.commands import status
from orchestrator.dispatch import Dispatcher
from orchestrator.jobs.job_progress import JobProgress
from orchestrator.live_view import live_view
from orchestrator.running_trial import RunningTrial
from orchestrator.store.files import Files
from orchestrator.store.lock import hold_output
from orchestrator.sweep_progress import Progress
from testbed.processes import wait_until
from tests.orchestrator.support import NoTracker, new_planner, small_study, train
from tests.support import run_without


@pytest.fixture
def said(monkeypatch):
    """The lines that reach the user, without their times."""
    lines, log = [], logging.getLogger("fairsweep")
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage().lstrip("0123456789: "))
    monkeypatch.setattr(log, "handlers", [handler])
    log.setLevel(logging.INFO)
    return lines


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=time.monotonic())
    for module in (silence, sweep_progress):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def two_running(study, wait=0.0, seconds=100, notices=()):
    """Two trials that have taken one step each, at a minute a step."""
    dispatcher = Dispatcher(new_planner(study), NoTracker(), Progress(study))
    jobs, length = [dispatcher.next_job() for _ in range(2)], len(study.data.train) // 32
    usage = {"images_per_second": 32 / 60, "data_wait_share": wait}
    progress = JobProgress("training", 1, length, 7.1234, usage, seconds, notices)
    dispatcher.jobs_progressed({job.recipe.id: progress for job in jobs}, 2)
    return dispatcher, length


def test_status_gives_each_trials_step_and_the_time_left(tmp_path, capsys):
    study = small_study(tmp_path, seeds=[0, 1, 2, 3])
    dispatcher, length = two_running(study)
    dispatcher.tick()
    with hold_output(Files(study.output)):
        status.run(study.output)
    shown = capsys.readouterr().out
    trial = f"epoch 1/2, step 1/{length}, loss 7.123, 0.53 images/s, {2 * length - 1} min left"
    assert f"small seed 0: {trial}" in shown and f"small seed 1: {trial}" in shown
    # Four runs of two epochs, less the two steps taken, and two at a time.
    minutes = (4 * 2 * len(study.data.train) / 32 - 2) / 2
    assert f"up to 4 run(s), about {minutes:.0f} min at the present speed" in shown


def test_a_trial_that_has_stored_an_epoch_is_no_longer_starting(tmp_path, capsys):
    study = small_study(tmp_path, seeds=[0, 1])
    dispatcher = Dispatcher(new_planner(study), NoTracker(), Progress(study))
    jobs = [dispatcher.next_job() for _ in range(2)]
    dispatcher.jobs_progressed({job.recipe.id: JobProgress("starting") for job in jobs}, 2)
    train(replace(jobs[0], epoch=1, evaluations=()), study)
    dispatcher.tick()
    with hold_output(Files(study.output)):
        status.run(study.output)
    shown = capsys.readouterr().out
    assert "small seed 0: epoch 2/2" in shown and "small seed 1: epoch 1/2, starting" in shown
    assert shown.count(", starting") == 1


def test_a_log_gets_a_line_every_20_seconds_and_trials_take_turns(tmp_path, said, clock):
    dispatcher, _ = two_running(small_study(tmp_path, seeds=[0, 1]))
    said.clear()
    for _ in range(85):
        clock.now += 1
        dispatcher.show_progress()
    assert [line.partition(":")[0] for line in said] == ["small seed 0", "small seed 1"] * 2
    assert all("step 1/" in line and "| 0/2 runs done, 2 running, about " in line for line in said)


@pytest.mark.parametrize(("wait", "seconds", "times"), [(0.6, 100, 1), (0.6, 5, 0), (0.1, 100, 0)])
def test_slow_loading_is_said_once(tmp_path, said, wait, seconds, times):
    dispatcher, _ = two_running(small_study(tmp_path, seeds=[0, 1]), wait, seconds)
    for _ in range(3):
        dispatcher.show_progress()
    advice = [line for line in said if line.startswith("Loading images is the limit")]
    assert len(advice) == times
    assert all("60%" in line and "`resources.pixel_cache`" in line for line in advice)


def test_a_workers_notice_is_told_once_before_its_epoch_ends(tmp_path, said):
    dispatcher, _ = two_running(small_study(tmp_path, seeds=[0, 1]), notices=["Look here."])
    for _ in range(2):
        dispatcher.show_progress()
    assert said.count("Look here.") == 1


def test_many_trials_fit_a_small_terminal():
    usage = {"images_per_second": 12345.6, "gpu_busy_share": 0.97, "gpu_memory_gb": 31.25}
    progress = JobProgress("training", 45_000, 22_000, 7.1234, usage)
    trials = [
        RunningTrial(f"DeSCon + MvCoM, iresnet100 search {n}", 2, 20, "", progress, 7200)
        for n in range(64)
    ]
    console = Console(file=io.StringIO(), width=80)
    console.print(live_view(3, 90, "3/90 runs done", trials, 80, 24))
    _, heading, first, *rest = console.file.getvalue().splitlines()
    assert heading.split() == ["Epoch", "Step", "Loss", "Images/s", "GPU", "Left"]
    assert " ".join(first.split()).endswith(
        "search 0 3/20 1000/22000 7.123 12,346 97% 31.2 GB 2.0 h"
    )
    assert len(rest) == 10 and "and 54 more" in rest[-1]


def test_a_silence_is_broken_with_what_the_sweep_is_doing(said, clock, monkeypatch):
    watch = silence.Silence()
    monkeypatch.setattr(silence.log, "filters", [watch])

    def lines_in(seconds):
        said.clear()
        for _ in range(seconds):
            clock.now += 1
            watch.break_if_long()
        return said

    with doing("Starting Ray") as task:
        task.began = clock.now - 0.01
        assert lines_in(30) == ["Starting Ray", "Starting Ray, for 29 s so far"]
    silence.log.info("Something else")
    assert lines_in(22) == [] and lines_in(2) == ["Still running"]


def test_a_blocked_sweep_still_speaks(said, monkeypatch):
    monkeypatch.setattr(silence, "_SECONDS_UNTIL_NAMED", 0)
    with silence.never_silent(), silence.never_silent(), doing("Waiting for nodes") as task:
        task.began -= 60
        wait_until(lambda: said)
    assert said == ["Waiting for nodes"] and not silence.log.filters


def test_the_sweep_command_can_speak_before_it_has_loaded_torch():
    run_without(["torch", "pandas"], "import orchestrator.commands.sweep")
