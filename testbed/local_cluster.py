"""A Ray cluster of real processes on this machine's loopback, for tests and fault injection."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from orchestrator.cluster.connect import free_port
from testbed.processes import end_tree, wait_for_port

ROOT = Path(__file__).parents[1]
# `ray start --address` refuses to join a cluster that listens on loopback only.
_NODE = """
import sys, threading, ray
from ray._private.node import Node
from ray._private.parameter import RayParams
address, cpus, agent_port, folder = sys.argv[1:]
parameters = RayParams(
    gcs_address=address, node_ip_address="127.0.0.1", num_cpus=int(cpus), num_gpus=0,
    min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=int(agent_port),
    object_store_memory=200_000_000, temp_dir=folder,
)
node = Node(parameters, head=False)
threading.Event().wait()
"""


class LocalCluster:
    """A head from `ray start` in `folder`, and one more node, with one CPU each."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, folder / "home"
        # Each node that was started, and a port that answers once it is up.
        self._ports: dict[subprocess.Popen[bytes], int] = {}
        self._port, self._dashboard_port = free_port(), free_port()
        self.dashboard = f"http://127.0.0.1:{self._dashboard_port}"
        self._env = os.environ | {
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"{self.dashboard}/nowhere",
            "RAY_health_check_period_ms": "1000",
            "RAY_enable_worker_prestart": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        # For a driver on this cluster.
        self.env = self._env | {"RAY_ADDRESS": f"127.0.0.1:{self._port}"}

    def __enter__(self) -> Self:
        # Not in `folder`, whose path may be too long for Ray's sockets.
        self.temporary = Path(tempfile.mkdtemp(prefix="fs-", dir="/tmp"))
        self.home.mkdir(parents=True)
        # Without this file Ray asks cloud metadata services who they are.
        (self.home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        options = {
            "port": self._port,
            "dashboard-port": self._dashboard_port,
            "dashboard-agent-listen-port": (agent := free_port()),
            "ray-client-server-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": 1,
            "num-gpus": 0,
            "temp-dir": self.temporary,
        }
        try:
            flags = (f"--{name}={value}" for name, value in options.items())
            self._start(["ray", "start", "--head", "--block", *flags], agent)
            self.wait_for_nodes()
            self.node = self.add_node()
            self.wait_for_nodes()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for process in reversed(self._ports):
            end_tree(process)
        shutil.rmtree(self.temporary, ignore_errors=True)

    def add_node(self, cpus: int = 1) -> subprocess.Popen[bytes]:
        # Nodes that share a folder replace each other's copy of a job's working folder.
        folder = self.temporary / str(len(self._ports))
        arguments = [self.env["RAY_ADDRESS"], str(cpus), str(agent := free_port()), str(folder)]
        return self._start([sys.executable, "-c", _NODE, *arguments], agent)

    def wait_for_nodes(self) -> None:
        for process, port in self._ports.items():
            if process.poll() is None or process is next(reversed(self._ports)):
                wait_for_port(port, process)

    def trial_workers(self) -> list[psutil.Process]:
        """The processes of this cluster that run Tune's trials."""
        found = []
        for process in (process for process in self._ports if process.poll() is None):
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if "".join(child.cmdline()).startswith("ray::ImplicitFunc"):
                        found.append(child)
        return found

    def _start(self, command: list[str], port: int) -> subprocess.Popen[bytes]:
        with (self.folder / "cluster.log").open("a") as log:
            process = subprocess.Popen(
                command, env=self._env, cwd=self.folder, stdout=log, stderr=log
            )
        self._ports[process] = port
        return process
