"""The paths in a study, its split, and people who are in two places."""

from pathlib import Path

import numpy as np
import pytest

from search_spaces.study import load_study
from tests.search_spaces.support import FACES_STUDY, add_person


@pytest.mark.parametrize("path", ["faces", "./faces/", "~/faces", "${ROOT}/faces"])
def test_paths_mean_the_same_from_any_folder(faces, tmp_path, monkeypatch, path):
    for name, value in {"HOME": tmp_path, "ROOT": tmp_path, "STORE": "sqlite:///a.db"}.items():
        monkeypatch.setenv(name, str(value))
    text = FACES_STUDY.replace("faces", f"'{path}'") + "tracking: ${STORE}"
    (tmp_path / "study.yaml").write_text(text)
    monkeypatch.chdir(faces / "A")
    file = Path("../../study.yaml")
    study = load_study(file)
    assert study.data.train.source.location == faces
    assert study.output == str(tmp_path / "runs" / "study")
    assert study.tracking == f"sqlite:///{tmp_path}/a.db"
    assert load_study(file, output="out").output == str(faces / "A" / "out")


def test_an_unset_variable_is_named(refusal, monkeypatch):
    monkeypatch.delenv("FACES", raising=False)
    assert "line 2: the environment variable FACES" in refusal("data:\n  train: ${FACES}")


def test_validation_depends_on_neither_cells_nor_meta(load):
    plain = load().data
    other = load("variants: {A: {pair_loss: descon, batch_size: 32}}", "data.meta=0.2").data
    assert plain.evaluation["validation"].id == other.evaluation["validation"].id
    assert plain.train.fingerprint == load("ablate: {epochs: [1, 2]}").data.train.fingerprint
    assert np.array_equal(np.union1d(other.train.rows, other.meta.rows), plain.train.rows)


def test_an_identity_under_two_groups_is_named(load, refusal, faces):
    add_person(faces / "A" / "twice")
    add_person(faces / "B" / "twice")
    for seed in range(6):
        message = refusal(FACES_STUDY, f"data.split_seed={seed}")
        assert "line 1: train lists identities under two groups: twice" in message
    assert any(
        "twice" in text for text in load(FACES_STUDY, "data.shared_identities=warn").warnings
    )


def test_an_identity_in_train_and_test_is_named(refusal, faces):
    for name in ("p3", "stranger"):
        add_person(faces.with_name("test") / "B" / name)
    assert "and unseen share identities: p3." in refusal(FACES_STUDY, "data.test.unseen=test")


def test_a_group_that_validation_lacks_is_named(load, faces):
    add_person(faces / "Rare" / "alone")
    assert any("no identities of Rare" in text for text in load(FACES_STUDY).warnings)
