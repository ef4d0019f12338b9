import pytest

from analysis.io import progress


@pytest.mark.parametrize(("quiet", "lines"), [(0, ["Checking: 1,000 of 2,000"]), (1000, [])])
def test_only_a_long_step_shows_progress(monkeypatch, quiet, lines):
    said = []
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet)
    monkeypatch.setattr(progress.log, "info", said.append)
    with progress.progress("Checking", 2000) as advance:
        advance(1000)
        advance(1000)
    assert said == lines
