"""Who counts as the same person in two sets, and when nobody can tell."""

import pytest

from tests.trainers.data.support import opened, write_faces
from trainers.data.overlap import find_overlap


@pytest.mark.parametrize(
    ("ours", "theirs", "is_shared", "is_checked"),
    [
        ("Zoë_Nawałka", "Zoe_Nawalka", True, True),
        ("J._J._O'Doe_Jr.", "JJ_ODoe_Jr", True, True),
        ("Ann-Marie La_Roe", "ann_marie_laroe", True, True),
        ("Jane_Doe", "Jane_Roe", False, True),
        ("m.0abc_", "m.0abc", False, True),
        ("17", "17", True, True),
        ("17", "18", False, False),
        ("0_3_17", "a1f3c", False, False),
    ],
)
def test_namesakes(tmp_path, ours, theirs, is_shared, is_checked):
    first = opened(write_faces(tmp_path / "first", [f"{ours}/1.png"]))
    second = opened(write_faces(tmp_path / "second", [f"{theirs}/1.png"], seed=1))
    overlap = find_overlap(first, second)
    assert (overlap.namesakes, overlap.is_checked) == ([ours] * is_shared, is_checked)
