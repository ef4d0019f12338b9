"""Which weights a trial's folder keeps as newer ones arrive, in order or late."""

import pytest

from orchestrator.store import files as files_module
from orchestrator.store.files import Files
from orchestrator.store.trial_folder import EpochRecord, TrialFolder, checkpoint_name
from trainers.recipe import MODEL

EPOCH = EpochRecord({}, {}, 1, 0, "")


@pytest.fixture
def folder(tmp_path):
    return TrialFolder(Files(str(tmp_path)), "a")


def write(folder, epochs, steps=0, content=b""):
    """Epoch 3 is the last."""
    name = MODEL if epochs == 3 else checkpoint_name(epochs, steps)
    folder.write_weights(name, content, [EPOCH] * epochs)
    return name


def held(folder):
    state = folder.state()
    weights = sorted(name for name in state.files if name.endswith(".pt"))
    assert len(state.files) == 2 * len(weights)
    return len(state.epochs), state.steps, weights


def test_an_epochs_checkpoint_stays_until_the_next_epoch_ends(folder):
    write(folder, 0, 9)
    write(folder, 0, 10)
    assert held(folder) == (0, 10, ["checkpoint-0000-0000010.pt"])
    write(folder, 1)
    assert held(folder) == (1, 0, ["checkpoint-0001.pt"])
    write(folder, 1, 2)
    write(folder, 1, 4)
    assert held(folder) == (1, 4, ["checkpoint-0001-0000004.pt", "checkpoint-0001.pt"])
    write(folder, 3)
    assert held(folder) == (3, 0, ["model.pt"])


@pytest.mark.parametrize("newer", [(2, 0), (2, 5), (3, 0)])
def test_a_late_write_changes_nothing(folder, newer):
    name = write(folder, *newer, b"successor")
    before = held(folder)
    for late in [(0, 7), (1, 0), (1, 7), newer]:
        write(folder, *late, b"late")
        assert held(folder) == before and folder.read(name) == b"successor"


def test_a_write_that_is_overtaken_on_its_way_leaves_only_the_newer_weights(folder, monkeypatch):
    write_synced = files_module.write_synced

    def overtaken(*arguments):
        monkeypatch.undo()
        write_synced(*arguments)
        write(folder, 2)

    monkeypatch.setattr(files_module, "write_synced", overtaken)
    write(folder, 1)
    assert held(folder) == (2, 0, ["checkpoint-0002.pt"])


def test_only_the_drafts_of_newer_weights_are_spared(folder, tmp_path):
    write(folder, 0, 1)
    for name in ("checkpoint-0000-0000002.pt", "checkpoint-0001.pt", "checkpoint-0002.pt"):
        (tmp_path / f"trials/a/{name}.0123abcd.draft").touch()
    write(folder, 1)
    assert [path.name[:18] for path in tmp_path.rglob("*.draft")] == ["checkpoint-0002.pt"]
    (tmp_path / "trials/a/log.txt.0123abcd.draft").touch()
    write(folder, 3)
    assert held(folder) == (3, 0, ["model.pt"])


def test_weights_with_a_damaged_record_do_not_count_as_newer(folder, tmp_path):
    write(folder, 2)
    (tmp_path / "trials/a/checkpoint-0002.json").write_text("{")
    write(folder, 1)
    assert held(folder) == (1, 0, ["checkpoint-0001.pt"])


def test_evicted_steps_no_longer_count(folder):
    write(folder, 1)
    folder.evict(write(folder, 1, 4))
    assert (len(folder.state().epochs), folder.state().steps) == (1, 0)


def test_a_forgotten_checkpoint_takes_the_next_epochs_steps_along(folder):
    name = write(folder, 1)
    write(folder, 1, 4)
    folder.forget(name)
    assert held(folder) == (0, 0, [])
