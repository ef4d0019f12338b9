import pytest

from tests.trainers.data.support import face_names, write_faces
from tests.trainers.support import float64


@pytest.fixture
def in_float64():
    with float64():
        yield


@pytest.fixture
def faces(tmp_path):
    return write_faces(tmp_path / "faces", face_names())
