"""A sweep whose MLflow server is slow, or accepts requests and does not answer them."""

import http.client
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from analysis.results.mlflow_runs import all_runs, open_client, results_in_mlflow
from orchestrator.store.files import stored_results
from tests.orchestrator.support import run_driver, run_tracked, small_study, train, write_study
from tests.orchestrator.tracking.servers import mlflow_server

pytestmark = pytest.mark.slow

SWEEP = """
import signal, sys, time
from pathlib import Path
from orchestrator.console import show_log
from search_spaces.study import load_study
from tests.orchestrator.support import run_tracked, train

def work(job, study):
    if job.recipe.seed == 1:
        print("training", flush=True)
        time.sleep(600)
    return train(job, study)

show_log()
signal.signal(signal.SIGTERM, signal.default_int_handler)
print(sorted(set(run_tracked(load_study(Path(sys.argv[1])), work).results["status"])))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as server:
        # The first request loads much of the server.
        open_client(f"http://127.0.0.1:{server.port}").search_experiments()
        yield server


@pytest.fixture
def proxy(server, monkeypatch):
    """Passes requests on to the server after its `delay`, except those for which it `hangs`."""
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "4")
    ended = threading.Event()

    class Passing(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if proxy.hangs(self):
                # An answer that never ends, which no timeout of a socket notices.
                with suppress(OSError):
                    self.wfile.write(b"HTTP/1.1 200 OK\r\nPadding: ")
                    while not ended.wait(0.5):
                        self.wfile.write(b".")
                return
            time.sleep(proxy.delay)
            with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as real:
                real.request(self.command, self.path, body, dict(self.headers))
                answer = real.getresponse()
                self.send_response(answer.status)
                self.end_headers()
                self.wfile.write(answer.read())

        do_POST = do_PUT = do_GET

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Passing) as proxy:
        proxy.hangs, proxy.delay = lambda request: False, 0
        proxy.uri = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        ended.set()
        proxy.shutdown()


def artifacts_in(study):
    client = open_client(study.tracking)
    runs = all_runs(client, client.get_experiment_by_name(study.name).experiment_id)
    return {artifact.path for run in runs for artifact in client.list_artifacts(run.info.run_id)}


def test_a_silent_server_keeps_no_trial_waiting_and_no_process_alive_after_sigterm(tmp_path):
    # The kernel accepts connections for a socket that listens, though nobody reads them.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        tracking = f"http://127.0.0.1:{silent.getsockname()[1]}"
        command = [
            sys.executable,
            "-c",
            SWEEP,
            write_study(tmp_path, tracking=tracking, seeds=[0, 1]),
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, text=True, **pipes) as sweep:
            try:
                assert "training\n" in sweep.stdout
                sweep.terminate()
                said = sweep.communicate(timeout=45)[0]
            finally:
                sweep.kill()
    assert sweep.returncode == 0 and "'finished'" in said, said
    assert "MLflow is incomplete" in said


@pytest.mark.parametrize(
    ("hangs", "has_runs"),
    [
        (lambda request: True, False),
        (lambda request: request.path.endswith("log-batch"), False),
        (lambda request: request.command == "PUT", True),
        (lambda request: request.path.endswith("results.csv"), True),
    ],
    ids=["always", "metrics", "artifacts", "report"],
)
def test_a_server_that_stops_answering_is_named_and_filled_in_later(
    proxy, tmp_path, caplog, hangs, has_runs
):
    study = small_study(tmp_path, name=tmp_path.name, tracking=proxy.uri)
    proxy.hangs = hangs
    run_driver(study)
    results = stored_results(study.output)
    assert set(results["status"]) == {"finished"} and results["run_id"].notna().all() == has_runs
    assert caplog.text.count("did not answer") == caplog.text.count("MLflow is incomplete") == 1

    proxy.hangs = lambda request: False
    results = run_driver(study, pytest.fail).results
    pd.testing.assert_frame_equal(results_in_mlflow(proxy.uri, study.name), results)
    assert artifacts_in(study) >= {"log.txt", "results.csv", "report.html"}


def test_a_slow_server_gets_everything_however_long_that_takes(proxy, tmp_path, caplog):
    study, ended = small_study(tmp_path, tracking=proxy.uri), []

    def work(job, study):
        train(job, study)
        ended.append(time.monotonic())

    proxy.delay = 0.8
    results = run_tracked(study, work).results
    # Several times what one request may take.
    assert time.monotonic() - ended[0] > 12 and "MLflow" not in caplog.text
    proxy.delay = 0
    pd.testing.assert_frame_equal(results_in_mlflow(proxy.uri, "small"), results)
    assert artifacts_in(study) == {"log.txt", "recipe.json"}
