import pytest

from tests.trainers.data.support import face_names, write_faces


@pytest.fixture
def faces(tmp_path):
    return write_faces(tmp_path / "faces", face_names())
