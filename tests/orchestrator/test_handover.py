"""When a trainer's workers get another job. `tests/drills/test_kept_workers.py` has real ones."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest

from orchestrator.cluster.capacity import make_request
from orchestrator.cluster.supervisor import Supervisor
from orchestrator.cluster.suspects import Suspects
from orchestrator.store.files import Files
from search_spaces.file.schema import Resources


@pytest.fixture
def room():
    request = make_request(Resources(workers=2), [])
    return SimpleNamespace(slots=2, request=request, avoided=frozenset(), suspects=Suspects())


@pytest.fixture
def dispatcher():
    return mock.Mock(**{"next_job.side_effect": mock.Mock, "job_ended.return_value": False})


@pytest.fixture
def supervisor(dispatcher, room, tmp_path):
    return Supervisor(dispatcher, room, None, Files(str(tmp_path)))


def test_a_job_is_recorded_before_its_workers_get_the_next(supervisor, dispatcher):
    first = supervisor.start("trainer")
    second = supervisor.follow(supervisor.key_of(first.id))
    assert dispatcher.method_calls[1:] == [
        mock.call.job_ended(first.job, None),
        mock.call.next_job(),
    ]
    assert (supervisor.key_of(first.id), supervisor.key_of(second.id)) == (None, "trainer")


@pytest.mark.parametrize("change", ["request", "avoided", "slots"])
def test_workers_end_when_the_room_has_changed(supervisor, dispatcher, room, change):
    supervisor.start("trainer"), supervisor.start("other")
    changed = {"request": replace(room.request, gpus=1), "avoided": {"node"}, "slots": 1}
    setattr(room, change, changed[change])
    assert supervisor.follow("trainer") is None
    assert dispatcher.next_job.call_count == 2 and list(supervisor.running) == ["other"]


@pytest.mark.parametrize(
    ("seconds", "has_begun", "is_kept"), [(0, False, True), (600, True, True), (600, False, False)]
)
def test_workers_give_way_to_an_attempt_that_has_queued_long(
    supervisor, seconds, has_begun, is_kept
):
    supervisor.start("trainer"), supervisor.start("other")
    other = supervisor.running["other"]
    other.began -= seconds
    other.watch.latest = {0: "a heartbeat"} if has_begun else {}
    assert (supervisor.follow("trainer") is not None) == is_kept
