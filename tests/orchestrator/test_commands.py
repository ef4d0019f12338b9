"""The commands that need no Ray."""

import json
import re
import subprocess
import sys
import urllib.request

import pytest
from typer.testing import CliRunner

from benchmarks.processes import end_tree
from orchestrator.cli import app
from orchestrator.ports import free_port
from tests.orchestrator.support import ROOT, command, run_tracked, small_study, write_study


def test_help_loads_no_heavy_library():
    script = (
        "import sys; from orchestrator.cli import app; import fairsweep\n"
        "app(['--help'], standalone_mode=False)\n"
        "assert not {'torch', 'ray', 'mlflow', 'pandas'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0 and "pareto" in done.stdout


def test_bad_input_is_one_line_and_status_2_before_anything_starts(tmp_path):
    path = write_study(tmp_path, seedz=[1])
    done = subprocess.run(
        [sys.executable, "-m", "orchestrator.sweep", path], capture_output=True, text=True
    )
    assert done.returncode == 2 and done.stdout == ""
    assert re.fullmatch(
        r"Error: .*line \d+: unknown key 'seedz'. Did you .*'seeds'\?\n", done.stderr
    )
    assert list(tmp_path.iterdir()) == [path]


def test_plan_lists_cells_and_differences_and_writes_nothing(tmp_path):
    variants = {"ArcFace": {}, "[bold]DeSCon": {"pair_loss": "descon", "epochs": 3}}
    search = {"trials": 4, "space": {"pair_loss.k": {"low": 2, "high": 9}}}
    path = write_study(tmp_path, variants=variants, search=search, baseline="ArcFace", seeds=[0, 1])
    summary = json.loads(command("plan", path, "--json").stdout)
    assert [(cell["name"], cell["left"]) for cell in summary["cells"]] == [
        ("ArcFace", 2),
        ("[bold]DeSCon", 6),
    ]
    differences = summary["cells"][1]["differences"]
    assert differences["search trials"] == {"baseline": "0", "cell": "4"}
    assert differences["epochs"] == {"baseline": "2", "cell": "3"}
    printed = CliRunner().invoke(app, ["plan", str(path)]).output
    assert "[bold]DeSCon differs" in printed and "synthetic" in printed
    assert list(tmp_path.iterdir()) == [path]


def test_the_real_faces_example_plans(real_data, monkeypatch, tmp_path):
    monkeypatch.setenv("FACES", str(real_data / "faces"))
    arguments = ["plan", str(ROOT / "examples/faces.yaml"), "--json", "--output", str(tmp_path)]
    summary = json.loads(CliRunner().invoke(app, arguments).stdout)
    (hard,) = (cell for cell in summary["cells"] if cell["name"] == "DeSCon, sampling=hard")
    assert set(hard["search"]) == {"optimizer.lr", "pair_loss.k", "pair_loss.weight"}
    assert sum(summary["data"][name]["images"] for name in ("train", "validation", "meta")) == 4950


@pytest.mark.slow
def test_ui_serves_the_study_on_localhost_and_ends_with_its_server(tmp_path):
    output, port = run_tracked(small_study(tmp_path)).files.local_path, free_port()
    ui = subprocess.Popen(
        [sys.executable, "-m", "fairsweep", "ui", output, "--port", str(port)],
        stdout=subprocess.PIPE,
        text=True,
    )
    try:
        link = next(line for line in ui.stdout if line.startswith("Open"))
        experiment = re.search(rf"http://127.0.0.1:{port}/#/experiments/(\d+)", link)[1]
        address = f"http://127.0.0.1:{port}/api/2.0/mlflow/experiments/get?experiment_id="
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert json.load(direct.open(address + experiment))["experiment"]["name"] == "small"
        ui.terminate()
        assert ui.wait(60) == 0
        with pytest.raises(OSError, match="refused"):
            direct.open(address + experiment)
    finally:
        end_tree(ui)
