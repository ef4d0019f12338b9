import pytest

from analysis.errors import InputError
from orchestrator.commands import init
from search_spaces.study import load_study
from tests.support import ROOT


def test_the_demo_preset_is_the_repositorys_demo(tmp_path):
    init.run("demo", tmp_path / "ablation.yaml", small=False)
    assert (tmp_path / "ablation.yaml").read_text() == (ROOT / "ablation.yaml").read_text()


def test_init_writes_a_study_and_never_overwrites_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    init.run("DeSCon-Table2", None, small=True)
    file = tmp_path / "descon-table2-small.yaml"
    assert load_study(file).data.synthetic
    file.write_text("edited")
    with pytest.raises(InputError, match="exists"):
        init.run("descon-table2", None, small=True)
    assert file.read_text() == "edited"


def test_an_unknown_preset_gets_the_nearest_name(tmp_path):
    with pytest.raises(InputError, match="mvcom-table3"):
        init.run("mvcom-tabel3", tmp_path / "study.yaml", small=False)
    assert not list(tmp_path.iterdir())
