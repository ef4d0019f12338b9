"""MvCoM's settings in a study, and what is said when labels are missing."""

import pytest

from analysis.errors import InputError
from tests.trainers.support import meta_study


def test_settings_without_effect_are_accepted_but_neither_hashed_nor_searched():
    def cell(trial, *more):
        return meta_study({"head": "cosface", "meta.lr": 0, **trial}, *more).cells[0]

    assert cell({}).recipe({}, 0).id == cell({"meta.pool": 2, "head.margin": 0.1}).recipe({}, 0).id
    space = "search.space={meta.inner_lr: [0.1, 0.2], meta.alpha: [0.1, 0.2]}"
    assert list(cell({}, space, "data.validation=0.3", "fmr=0.1").space) == ["meta.alpha"]


def test_the_variations_weights_can_be_ablated_as_mappings():
    cells = meta_study({}, "ablate.meta.weights=[{group: 0}, {pose: 0}]").cells
    assert [cell.settings({})["meta.weights.group"] for cell in cells] == [0, 1]


def test_the_default_variations_are_those_of_the_paper_that_have_labels():
    settings = meta_study({"augment": ["blur"], "meta.weights.pose": 0.5}).cells[0].settings({})
    assert settings["meta.variations"] == ["blur", "group", "pose"]
    assert [settings[f"meta.weights.{name}"] for name in ("blur", "pose")] == [1, 0.5]


@pytest.mark.parametrize(
    ("trial", "more", "message"),
    [
        ({"augment": [], "meta.variations": ["blur"]}, [], "Add blur to `augment`"),
        ({"meta.variations": ["age"]}, [], "'age' has no labels. Supply a table"),
        ({"meta.variations": ["group"]}, ["data.train.groups=1"], "at least two groups"),
        ({}, ["data.meta=none"], "Set `data.meta`"),
        ({"meta.weights.pse": 2}, [], "Did you mean 'pose'"),
        ({"meta.weights.pose": -1}, [], "meta.weights.pose should be"),
        ({"meta.warmup": 2}, [], "leaves none of the 2 epochs"),
        ({"meta.batch_size": 25}, [], "at most batch_size, 24"),
    ],
)
def test_what_mvcom_lacks_is_named_with_its_remedy(trial, more, message):
    with pytest.raises(InputError, match=message):
        meta_study(trial, *more)


def test_the_control_needs_no_meta_set():
    assert meta_study({"meta.lr": 0}, "data.meta=none").data.meta is None
