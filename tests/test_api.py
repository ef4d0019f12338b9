"""The `fairsweep` package, as a notebook uses it."""

import os
import subprocess
import sys

import pandas as pd
import pytest

import fairsweep
from tests.orchestrator.support import ROOT, command, write_study


def test_a_study_is_checked_and_names_its_cells(tmp_path):
    path = write_study(tmp_path, ablate={"head": ["arcface", "cosface"]})
    study = fairsweep.Study(path, overrides="ablate.head=[cosface]", output=tmp_path / "out")
    assert len(study.cells) == 1 and len(fairsweep.Study(str(path)).cells) == 2
    assert study.output == str(tmp_path / "out")
    with pytest.raises(fairsweep.InputError, match="seedz"):
        fairsweep.Study(path, overrides=["seedz=[1]"])


def test_a_front_of_any_table_is_the_one_that_its_csv_holds(tmp_path):
    table = pd.DataFrame({"Method": list("abc"), "TMR": [0.9, 0.8, 0.7], "cost": [3, 1, 2]})
    front = fairsweep.draw_front(table, tmp_path / "front.csv", x="cost", minimize="cost")
    assert sorted(front["label"]) == ["a", "b"]
    assert list(front) == list(pd.read_csv(tmp_path / "front.csv"))
    with pytest.raises(fairsweep.InputError, match="both 'tmr'"):
        fairsweep.draw_front(table, tmp_path / "front.csv", x="tmr")


def test_completion_offers_what_exists():
    assert "Study" in dir(fairsweep) and all(getattr(fairsweep, name) for name in dir(fairsweep))
    assert command("--version").stdout == f"fairsweep {fairsweep.__version__}\n"


def test_a_users_file_that_hides_a_package_is_named(tmp_path):
    (tmp_path / "analysis.py").touch()
    done = subprocess.run(
        [sys.executable, "-c", "import fairsweep; fairsweep.read_results"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert "analysis.py hides fairsweep's package 'analysis'" in done.stderr
