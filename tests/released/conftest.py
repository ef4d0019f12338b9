import sys
import tarfile
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A study as version 0.1.0 ran it: its file, plug-ins, drawn faces on disk and `output/`.

    The archive lacks only what a report draws. Never write it again.
    """
    with tarfile.open(Path(__file__).with_name("study-0.1.0.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("my_parts", None)
