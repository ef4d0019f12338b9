import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.orchestrator.support import ROOT


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process, seconds=180):
    deadline = time.monotonic() + seconds
    while True:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
        time.sleep(0.2)


def end_tree(process):
    """End a process that a test started, and whatever it started."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


@dataclass
class Head:
    # Where `ray start` ran, the head's home folder, and Ray's temporary one.
    folder: Path
    home: Path
    temporary: Path
    dashboard: str
    # For a client of this cluster.
    env: dict


@pytest.fixture(scope="session")
def ray_head(tmp_path_factory):
    """One head from `ray start`, on loopback, that every test on a cluster shares."""
    folder, home = tmp_path_factory.mktemp("head"), tmp_path_factory.mktemp("home")
    # Not under tmp_path, which is too long for Ray's sockets.
    temporary = Path(tempfile.mkdtemp(prefix="fs-", dir="/tmp"))
    # Without this file Ray asks cloud metadata services who they are.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    port, dashboard = free_port(), free_port()
    env = os.environ | {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{dashboard}/nowhere",
        "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
    }
    options = {
        "port": port,
        "dashboard-port": dashboard,
        "dashboard-agent-listen-port": free_port(),
        "ray-client-server-port": free_port(),
        "min-worker-port": 0,
        "max-worker-port": 0,
        "num-cpus": 2,
        "num-gpus": 0,
        "temp-dir": temporary,
    }
    with (folder / "head.log").open("w") as log:
        head = subprocess.Popen(
            ["ray", "start", "--head", "--block", *(f"--{k}={v}" for k, v in options.items())],
            env=env,
            cwd=folder,
            stdout=log,
            stderr=log,
        )
    try:
        wait_for_port(options["dashboard-agent-listen-port"], head)
        client = env | {"RAY_ADDRESS": f"127.0.0.1:{port}"}
        yield Head(folder, home, temporary, f"http://127.0.0.1:{dashboard}", client)
    finally:
        end_tree(head)
        shutil.rmtree(temporary, ignore_errors=True)
