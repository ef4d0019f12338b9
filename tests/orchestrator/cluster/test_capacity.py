import pytest

from analysis.errors import InputError
from orchestrator.cluster.capacity import make_request
from search_spaces.file.schema import Resources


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
    nodes = [{"CPU": 6}, {"CPU": 32, "GPU": 2}, {"CPU": 32, "GPU": 2}]
    request = make_request(Resources(**resources), nodes)
    assert (request.cpus, request.gpus, request.uses_train, request.workers_on(nodes)) == expected


def test_a_worker_cannot_span_nodes():
    with pytest.raises(InputError, match=r"6 CPU.*8 CPU.*2 node"):
        make_request(Resources(cpus=6), [{"CPU": 4}, {"CPU": 4}])
