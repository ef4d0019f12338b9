import numpy as np
import pandas as pd
import pytest

from analysis.errors import InputError
from tests.trainers.data.support import (
    POINTS,
    opened,
    write,
    write_faces,
)


@pytest.fixture
def vggface2(tmp_path):
    names = [f"n00000{person}/000{n}_01" for person in (1, 2, 3) for n in (1, 2)]
    write_faces(tmp_path / "data/test", [f"{name}.jpg" for name in names], side=200)
    write(
        tmp_path / "meta/identity_meta.csv",
        'Class_ID, Name, Sample_Num, Flag, Gender\r\nn000001," ""Jane_Doe""",2,0, f\r\n'
        'n000002, "John_Roe,_Jr.", 2, 0, m\r\nn000003, "Zoë", 2, 0, f\r\nn000004, "X", 9, 1, m\r\n',
    )
    parts = [f"{p}_{axis}" for p in ("REYE", "LEYE", "NOSE", "RMOUTH", "LMOUTH") for axis in "XY"]
    idiap = pd.DataFrame([POINTS.ravel()] * 6, columns=parts)
    idiap = idiap.assign(PATH=[f"test/{name}" for name in names], RACE=list("WWAAUU"))
    write(tmp_path / "idiap/dev/for_models.csv", idiap[::2].to_csv(index=False))
    write(tmp_path / "idiap/dev/for_probes.csv", idiap[1::2].to_csv(index=False))
    return tmp_path, names


def test_vggface2_with_its_own_tables_and_with_idiaps(vggface2):
    root, names = vggface2
    images = opened(root / "data", group_by=["gender"], align=False)
    assert images.labels.group.tolist() == [0, 0, 1, 1, 0, 0] and not images.warnings
    assert images.columns["name"][2] == "John_Roe,_Jr."

    keys = {"idiap_protocol": root / "idiap", "group_by": ["race", "gender"]}
    with pytest.raises(InputError, match=r"2 image\(s\) have no race.*unlabelled: skip"):
        opened(root / "data/test", **keys)
    images = opened(root / "data/test", unlabelled="skip", **keys)
    assert images.labels.group_names == ("A/m", "W/f") and len(images) == 4
    assert np.allclose(images.source.landmarks, POINTS)

    header = "NAME_ID," + ",".join(f"P{point}{axis}" for point in range(1, 6) for axis in "XY")
    rows = [f'"{name}",' + ",".join(map(str, (POINTS + 1).ravel())) for name in names]
    write(root / "meta/bb_landmark/loose_landmark_test.csv", "\n".join([header, *rows]))
    assert np.allclose(opened(root / "data/test").source.landmarks, POINTS + 1)


def test_vggface2s_real_identity_table(real_data, tmp_path):
    write_faces(tmp_path, ["n000002/0001_01.jpg", "n000003/0001_01.jpg"])
    table = real_data / "protocols/vggface2_identity_meta.csv"
    images = opened(tmp_path, format="vggface2", identity_table=table)
    assert images.columns["gender"].tolist() == ["f", "m"]
    assert images.columns["name"].tolist() == ["A_Fine_Frenzy", "A._A._Gill"]
    assert "lacks 8,629 of the 8,631 identities" in images.warnings[0]
