"""What a recipe's id depends on, and the data that a study points at."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from search_spaces.study import load_study

STUDY = "data: {train: faces, validation: 0.4}\ntrial: {batch_size: 4, epochs: 2}\n"


def add_person(folder, shade=0):
    folder.mkdir(parents=True)
    for number in range(2):
        Image.new("RGB", (8, 8), (shade, number, 0)).save(folder / f"{number}.png")


@pytest.fixture
def faces(tmp_path):
    for number in range(12):
        add_person(tmp_path / "faces" / "AB"[number % 2] / f"p{number}", number)
    return tmp_path / "faces"


def first_id(study, seed=0):
    return study.cells[0].recipe({}, seed).id


def test_equal_recipes_share_an_id(load):
    study = load("""
        variants:
          A: {}
          B: {head: {name: ArcFace, scale: 64}, sampler: random, pair_loss: off}
          C: {trial.head.margin: 5e-1, augment: flip}
    """)
    assert len({cell.recipe({}, 0).id for cell in study.cells}) == 1


def test_ids_ignore_labels_order_resources_and_where_the_data_lies(load, faces):
    before = first_id(load(STUDY))
    shutil.move(faces, faces.with_name("moved"))
    after = load("""
        name: other
        output: elsewhere
        resources: {workers: 2, precision: fp32}
        variants: {Named: {epochs: 2, batch_size: 4}}
        data: {validation: 0.4, train: {path: moved}}
    """)
    assert first_id(after) == before


def test_ids_follow_values_seed_split_and_pixels(load, faces):
    changes = ["epochs=3", "head.margin=0.1", "data.split_seed=1", "data.validation=0.5"]
    ids = [first_id(load(STUDY, change)) for change in changes]
    study = load(STUDY)
    ids += [first_id(study), first_id(study, seed=1)]
    train = study.data.train
    Image.new("RGB", (8, 8), "blue").save(train.source.path(train.rows[0]))
    ids.append(first_id(load(STUDY)))
    assert len(set(ids)) == len(ids)


def test_ids_follow_a_plugins_source(load, tmp_path):
    def id_with(margin):
        (tmp_path / "my_module.py").write_text(
            "from fairsweep import Head\n"
            "class MyHead(Head):\n"
            f"    def forward(self, features, batch, margin): return features[:, 0] - {margin}\n"
        )
        return first_id(load("trial: {head: my_module:MyHead}"))

    assert id_with(0.1) == id_with(0.1) != id_with(0.25)


@pytest.mark.parametrize("path", ["faces", "./faces/", "~/faces", "${ROOT}/faces"])
def test_paths_mean_the_same_from_any_folder(faces, tmp_path, monkeypatch, path):
    for name, value in {"HOME": tmp_path, "ROOT": tmp_path, "STORE": "sqlite:///a.db"}.items():
        monkeypatch.setenv(name, str(value))
    text = STUDY.replace("faces", f"'{path}'") + "tracking: ${STORE}"
    (tmp_path / "study.yaml").write_text(text)
    monkeypatch.chdir(faces / "A")
    file = Path("../../study.yaml")
    study = load_study(file)
    assert study.data.train.source.root == faces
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
        message = refusal(STUDY, f"data.split_seed={seed}")
        assert "line 1: train lists identities under two groups: twice" in message
    assert any("twice" in text for text in load(STUDY, "data.shared_identities=warn").warnings)


def test_an_identity_in_train_and_test_is_named(refusal, faces):
    for name in ("p3", "stranger"):
        add_person(faces.with_name("test") / "B" / name)
    assert "and unseen share identities: p3." in refusal(STUDY, "data.test.unseen=test")


def test_a_group_that_validation_lacks_is_named(load, faces):
    add_person(faces / "Rare" / "alone")
    assert any("no identities of Rare" in text for text in load(STUDY).warnings)
