"""Sweeps that meet at one output: alive, paused or killed, on this host or on another."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from analysis.errors import InputError
from orchestrator.store import lease
from orchestrator.store.files import Files
from orchestrator.store.lease import OutputLostError
from orchestrator.store.lock import hold_output, is_held
from tests.orchestrator.support import run_tracked, runs_in, small_study, train

HOLDER = """
import fcntl, socket, sys
from orchestrator.store.files import Files
from orchestrator.store.lock import hold_output

if sys.argv[2] == "elsewhere":
    # As under Lustre's `localflock`: the lock succeeds, and no other host sees it.
    fcntl.flock, socket.gethostname = lambda *_: None, lambda: "elsewhere"
with hold_output(Files(sys.argv[1])) as files:
    print("holding", flush=True)
    input()
    files.write("late", b"")
"""


@contextmanager
def holder(folder, host):
    """A process that holds the output, and writes to it when it is sent a line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", HOLDER, folder, host]
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "holding\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def pause(process):
    """The signal takes a moment, in which the holder could still renew its lease."""
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)


def assert_refused(files):
    with pytest.raises(InputError, match="another sweep is running"), hold_output(files):
        pass


@pytest.mark.slow
def test_a_sweep_on_another_host_blocks_though_its_lock_is_local(tmp_path):
    files = Files(str(tmp_path))
    with holder(tmp_path, "elsewhere") as other:
        assert is_held(files)
        assert_refused(files)
        other.communicate("\n")
    assert other.returncode == 0 and not is_held(files)
    assert {path.name for path in tmp_path.iterdir()} == {".lock", "late"}


def test_on_this_host_a_paused_sweep_blocks_and_a_killed_one_costs_no_wait(tmp_path, monkeypatch):
    files = Files(str(tmp_path))
    with holder(tmp_path, "here") as other:
        pause(other)
        assert_refused(files)
    monkeypatch.setattr(lease.time, "sleep", lambda seconds: pytest.fail("it waited"))
    assert files.exists(".lease") and not is_held(files)
    for _ in range(2):
        with hold_output(files) as held:
            held.write("mine", b"")


@pytest.mark.slow
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_sweep_that_was_taken_over_while_paused_writes_nothing_more(tmp_path, has_ended):
    def wake(old):
        old.send_signal(signal.SIGCONT)
        assert "no longer holds" in old.communicate("\n")[1]

    files = Files(str(tmp_path))
    with holder(tmp_path, "elsewhere") as old:
        pause(old)
        with hold_output(files) as held:
            token = files.read(".lease")
            if not has_ended:
                wake(old)
            held.write("mine", b"")
            assert files.read(".lease") == token
        if has_ended:
            wake(old)
    assert not files.exists("late")


@pytest.mark.slow
def test_an_outage_in_which_nobody_took_over_stops_nothing(tmp_path, monkeypatch):
    def out_of_reach(*arguments):
        raise OSError("out of reach")

    with hold_output(Files(str(tmp_path))) as held:
        with monkeypatch.context() as patch:
            patch.setattr(Files, "read", out_of_reach)
            time.sleep(2.5)
            with pytest.raises(OSError, match="out of reach"):
                held.write("unsure", b"")
        held.write("mine", b"")
    assert {path.name for path in tmp_path.iterdir()} == {".lock", "mine"}


@pytest.mark.slow
def test_a_sweep_that_has_lost_its_output_leaves_the_records_and_mlflow_alone(tmp_path, caplog):
    study, before = small_study(tmp_path, seeds=[0, 1, 2]), {}
    output = Path(run_tracked(study, limit=1).files.describe())

    def contents():
        return {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}

    def taken_over_meanwhile(job, study):
        train(job, study)
        (output / ".lease").write_bytes(b"another sweep's")
        time.sleep(4)
        before.update(contents())

    with pytest.raises(OutputLostError, match="Another sweep took over"):
        run_tracked(study, taken_over_meanwhile)
    assert contents() == before and "MLflow" not in caplog.text
    assert "small seed 2" not in runs_in(output)[1]
