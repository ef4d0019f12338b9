"""One trial across separate hosts, while one of them dies or the network parts them."""

import json
import re
from contextlib import contextmanager

import pytest
import torch

from testbed.hosts import RayOnHosts, can_make_hosts
from testbed.processes import end_tree, wait_until
from testbed.ray_processes import TRAIN_WORKER
from tests.orchestrator.support import SMALL, background_sweep, write_study

pytestmark = pytest.mark.drill

# While the file `hold-<n>` exists, the trial takes no step in epoch n. It keeps its ranks talking,
# as a trial that trains would.
HELD = """
import pathlib, time, torch, fairsweep
class Head(fairsweep.MarginHead):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.register_buffer("epoch", torch.ones((), dtype=torch.long))
    def lower(self, cosine, features, batch):
        hold = pathlib.Path(__file__).with_name(f"hold-{self.epoch}")
        while torch.distributed.is_initialized():
            torch.distributed.all_reduce(held := torch.tensor(float(hold.exists())))
            if not held:
                break
            hold.with_suffix(".reached").touch()
            sum(range(1_000_000)), time.sleep(0.1)
        return cosine
    def after_epoch(self):
        self.epoch += 1
"""


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    if not can_make_hosts():
        pytest.skip("needs root and iproute2")
    cpus = {"head": 0, "a": 1, "b": 1, "c": 1}
    with RayOnHosts(tmp_path_factory.mktemp("hosts"), cpus) as cluster:
        yield cluster


def held_study(folder):
    folder.mkdir(exist_ok=True)
    (folder / "held.py").write_text(HELD)
    trial = SMALL["trial"] | {"head": "held:Head", "epochs": 4}
    return write_study(folder, trial=trial, resources={"workers": 2, "stall_minutes": 1.5})


def test_check_reports_on_every_host(hosts, tmp_path):
    said = hosts.run("head", "fairsweep", "check", held_study(tmp_path))
    print(said)
    assert sorted(re.findall(r"Node \d of 3: (\w+) \(10\.77\.0\.\d\)", said)) == ["a", "b", "c"]
    assert len(re.findall(r"ok +all-reduce +among 2 workers", said)) == 3
    assert (
        len(re.findall(r"ok +steps +\d+ of small, at [\d,]+ images a second on 2 x CPU", said)) == 3
    )
    assert "67.1 MB free" in said and said.endswith("Every check passed.\n")


def test_a_trial_outlives_a_parted_network_a_cut_link_and_a_dead_host(hosts, tmp_path):
    launcher = hosts.on("head")
    with background_sweep(held_study(tmp_path / "calm"), hosts.env, launcher) as (sweep, _):
        assert sweep.wait(600) == 0

    study = held_study(folder := tmp_path / "struck")
    for epoch in (2, 3, 4):
        (folder / f"hold-{epoch}").touch()

    @contextmanager
    def during(epoch):
        """Yields the trial's two hosts, and ends once the sweep has noticed the mishap."""
        wait_until((folder / f"hold-{epoch}.reached").exists, 600)
        wait_until(lambda: any(folder.glob(f"runs/*/trials/*/checkpoint-000{epoch - 1}.json")))
        before = log.read_text().count("failed:")
        yield [name for name, node in hosts.nodes.items() if hosts.processes(TRAIN_WORKER, node)]
        wait_until(lambda: log.read_text().count("failed:") > before, 600)
        (folder / f"hold-{epoch}").unlink()

    with background_sweep(study, hosts.env, launcher) as (sweep, log):
        # Ray sees nothing wrong here, and the two workers would wait for each other for hours.
        with during(2) as (one, other):
            hosts.separate(one, other)
        hosts.separate(one, other, apart=False)
        with during(3) as (cut, _):
            hosts.set_link(cut, "down")
        with during(4) as (_, killed):
            end_tree(hosts.nodes[killed])
        hosts.start_node(killed)
        assert sweep.wait(600) == 0

    stored = [json.loads(file.read_text()) for file in folder.glob("runs/*/trials/*/failures/*")]
    parted, link, death = sorted(stored, key=lambda failure: failure["time"])
    assert parted["cause"] == "stalled" and "stood still while training" in parted["message"]
    assert {link["cause"], death["cause"]} <= {"lost", "machine"}
    assert [[name[0] for name in each["nodes"]] for each in (link, death)] == [[cut], [killed]]
    models = [torch.load(file) for file in tmp_path.glob("*/runs/small/trials/*/model.pt")]
    torch.testing.assert_close(*models, rtol=0, atol=0)
