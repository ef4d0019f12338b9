import re

import pytest

from orchestrator.cluster.capacity import make_request, shortfall
from orchestrator.cluster.nodes import Node
from orchestrator.cluster.suspects import Suspects
from search_spaces.file.schema import Resources
from tests.support import ROOT


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, (8, 1, True, 4)),
        ({"gpus": 0.25}, (4, 0.25, False, 16)),
        ({"gpus": 0.4, "cpus": 1}, (1, 0.4, False, 8)),
        ({"gpus": 0}, (1, 0, False, 70)),
        ({"gpus": 0, "workers": 2, "cpus": 20}, (20, 0, True, 2)),
        ({"launcher": "inline"}, (8, 1, False, 4)),
    ],
)
def test_requests_follow_the_nodes(resources, expected):
    nodes = [Node("a", "a", 6), Node("b", "b", 32, 2), Node("c", "c", 32, 2)]
    request = make_request(Resources(**resources), nodes)
    assert (request.cpus, request.gpus, request.uses_train, request.workers_on(nodes)) == expected


def test_a_worker_cannot_span_nodes():
    nodes = [Node("a", "a", 4), Node("b", "b", 4)]
    request = make_request(Resources(cpus=6), nodes)
    assert not request.trials_on(nodes)
    assert re.search(r"6 CPU.*8 CPU.*2 node", shortfall(request, nodes))


def test_a_node_is_suspect_for_an_hour_after_failing_twice_in_turn():
    suspects = Suspects()
    # One mishap ends all three of its trials.
    for trial in "xyz":
        suspects.blame("node", trial, "first", began=0, now=100)
    assert suspects.at(101) == {}
    suspects.blame("node", "x", "second", began=110, now=200)
    assert suspects.at(201) == suspects.at(3699) == {"node": "second"}
    assert suspects.at(3701) == {}


def test_a_trial_that_fails_everywhere_leaves_no_node_suspect():
    suspects = Suspects()
    for turn, node in enumerate("aabb"):
        suspects.blame(node, "crashing", "its worker died", began=turn, now=turn + 0.5)
    assert suspects.at(5).keys() == {"a", "b"}
    suspects.pardon("crashing")
    assert suspects.at(5) == {}


def test_one_module_holds_all_that_is_private_to_ray():
    private = re.compile(r"\bray(\.\w+)*\.(_\w+|core|autoscaler)\b|_temp_dir")
    files = (ROOT / "orchestrator").rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["ray_internals.py"]
