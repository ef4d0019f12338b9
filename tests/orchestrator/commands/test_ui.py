import json
import re
import subprocess
import sys
import urllib.request

import pytest

from orchestrator.cluster.connect import free_port
from testbed.processes import end_tree
from tests.orchestrator.support import run_tracked, small_study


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
