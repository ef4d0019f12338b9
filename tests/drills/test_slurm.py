"""The example scripts under a real Slurm: its time limit, a requeue, and the resumed sweep."""

import re

import pandas as pd
import pytest

from testbed.hosts import can_make_hosts
from testbed.processes import wait_until
from testbed.slurm import SlurmCluster, has_slurm
from tests.orchestrator.support import SMALL, write_study
from tests.support import ROOT

pytestmark = pytest.mark.drill

# In the job's first run it trains one epoch, and then too slowly to finish.
SLOW_AT_FIRST = """
import os, time, fairsweep
class Head(fairsweep.MarginHead):
    epochs = 0
    def lower(self, cosine, features, batch):
        if self.epochs and "SLURM_RESTART_COUNT" not in os.environ:
            time.sleep(1000)
        return cosine
    def after_epoch(self):
        self.epochs += 1
"""


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    if not has_slurm() or not can_make_hosts():
        pytest.skip("needs root, iproute2, and Debian's slurmctld, slurmd, slurm-client and munge")
    with SlurmCluster(tmp_path_factory.mktemp("slurm")) as cluster:
        yield cluster


@pytest.mark.parametrize(("script", "workers"), [("slurm.sbatch", 1), ("slurm-nodes.sbatch", 2)])
def test_a_job_is_requeued_at_its_time_limit_and_resumes(slurm, tmp_path, script, workers):
    (tmp_path / "slow.py").write_text(SLOW_AT_FIRST)
    trial = SMALL["trial"] | {"head": "slow:Head"}
    study = write_study(tmp_path, trial=trial, resources={"workers": workers})
    # The script as it is, except that these nodes have no GPUs to ask for.
    text = (ROOT / "examples" / script).read_text()
    (copy := tmp_path / script).write_text(re.sub("#SBATCH --gpus.*\n", "", text))
    log = tmp_path / "job.log"
    options = ["--parsable", "--cpus-per-task=1", f"--output={log}"]
    job = slurm.slurm("sbatch", *options, copy, study).strip()

    def field(name):
        return re.search(rf"\b{name}=(\S+)", slurm.slurm("scontrol", "show", "job", job))[1]

    def has_ended():
        return field("JobState") in ("COMPLETED", "FAILED", "TIMEOUT")

    try:
        wait_until(
            lambda: any(tmp_path.glob("runs/*/trials/*/checkpoint-*.json")) or has_ended(), 600
        )
        # Bring the limit near, so that Slurm sends its warning at its next look.
        _, minutes, _ = field("RunTime").split(":")
        slurm.slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={int(minutes) + 3}")
        wait_until(lambda: field("Restarts") == "1" or has_ended())
        slurm.slurm("scontrol", "update", f"JobId={job}", "TimeLimit=30")
        wait_until(has_ended, 900)
    finally:
        print(log.read_text())
    assert (field("JobState"), field("Restarts")) == ("COMPLETED", "1")
    said = log.read_text()
    assert "Interrupted. Run the same command" in said and "resumed after epoch 1" in said
    assert said.count(f"Running 1 trial(s) at a time on {'Ray' if workers > 1 else 'this'}") == 2
    results = pd.read_parquet(tmp_path / "runs/small/results.parquet")
    assert set(results["status"]) == {"finished"}
    assert f"{workers} x CPU" in next(tmp_path.glob("runs/*/trials/*/model.json")).read_text()
