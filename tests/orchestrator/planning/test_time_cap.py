"""`max_hours`."""

import time

import pytest

from orchestrator.store.files import Files
from orchestrator.store.trial_folder import EpochRecord, TrialFolder
from tests.orchestrator.support import (
    by_formula,
    new_planner,
    run_planner,
    small_study,
)
from trainers.recipe import MODEL


class Clock:
    """A worker whose every epoch takes a minute of a clock of its own."""

    def __init__(self):
        self.minutes, self._start = 0, time.time()

    def __call__(self, job, study):
        by_formula(lambda *_: {"tmr": 0.8, "fpd": 0.3})(job, study)
        ends = range(self.minutes + 1, self.minutes + job.epoch + 1)
        epochs = [EpochRecord({"loss": 1}, {}, 60, self._start + 60 * end, "") for end in ends]
        folder = TrialFolder(Files(study.output), job.recipe.id)
        folder.delete(MODEL)
        folder.write_weights(MODEL, b"", epochs)
        self.minutes += job.epoch


@pytest.mark.parametrize(("hours", "rounds"), [(0.6, 4), (0.01, 1), (5, 12)])
def test_a_cap_stops_cells_evenly_and_keeps_time_for_the_final_seeds(tmp_path, hours, rounds):
    keys = {
        "variants": {"A": {}, "B": {"head": "cosface"}, "C": {"head": "adaface"}},
        "search": {"trials": 12, "space": {"optimizer.lr": {"low": 0.01, "high": 1}}},
        "seeds": [0, 1],
    }
    # A round of three trials takes 6 minutes, and the final seeds take 12.
    study, clock = small_study(tmp_path, f"max_hours={hours + 0.001}", **keys), Clock()
    plan, _ = run_planner(study, clock)
    assert [len(entry.search) for entry in plan.cells.values()] == [rounds] * 3
    assert clock.minutes == 6 * rounds + 12
    assert new_planner(study).plan().runs_left() == 0
    raised = run_planner(small_study(tmp_path, "max_hours=9", **keys), clock)[0]
    assert [len(entry.search) for entry in raised.cells.values()] == [12] * 3


@pytest.mark.parametrize("few", [1, 2])
def test_a_cap_holds_beside_a_small_search_and_after_more_trials_are_asked_for(tmp_path, few):
    keys = {
        "variants": {"A": {"search": {"trials": few}}, "B": {"head": "cosface"}},
        "search": {"trials": 20, "space": {"optimizer.lr": {"low": 0.01, "high": 1}}},
        "max_hours": 0.51,
    }
    run_planner(small_study(tmp_path, **keys), clock := Clock())
    assert clock.minutes == 30
    assert run_planner(small_study(tmp_path, "search.trials=100", **keys), clock)[1] == []
