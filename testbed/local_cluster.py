"""Ray clusters of real processes on this machine's loopback: a fixed one, and one that scales."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import ray

from orchestrator.ports import free_port
from testbed.processes import wait_for_port
from testbed.ray_processes import Process, RayProcesses

# `ray start --address` refuses to join a cluster that listens on loopback only.
_NODE = """
import sys, threading, ray
from ray._private.node import Node
from ray._private.parameter import RayParams
address, cpus, agent_port, folder, name = sys.argv[1:]
parameters = RayParams(
    gcs_address=address, node_ip_address="127.0.0.1", num_cpus=int(cpus), num_gpus=0,
    min_worker_port=0, max_worker_port=0, dashboard_agent_listen_port=int(agent_port),
    object_store_memory=200_000_000, temp_dir=folder, node_name=name,
)
node = Node(parameters, head=False)
threading.Event().wait()
"""
_FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
_RAYLET = str(Path(ray.__file__).parent / "core/src/ray/raylet/raylet")
# The id that this provider expects its head to have.
_FAKE_HEAD = "f" * 51 + "00000"


class _OnLoopback(RayProcesses):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        # Not in `folder`, whose path may be too long for Ray's sockets.
        self.temporary = Path(tempfile.mkdtemp(prefix="fs-", dir="/tmp"))
        self._port, self._dashboard_port = free_port(), free_port()
        self.address = f"127.0.0.1:{self._port}"
        self.dashboard = f"http://127.0.0.1:{self._dashboard_port}"
        self._env["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
        # For a driver on this cluster.
        self.env = self._env | {"RAY_ADDRESS": self.address}

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        shutil.rmtree(self.temporary, ignore_errors=True)

    def _start_head(self, cpus: int, *further_flags: str) -> None:
        options = {
            "port": self._port,
            "dashboard-port": self._dashboard_port,
            "dashboard-agent-listen-port": (agent := free_port()),
            "ray-client-server-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-cpus": cpus,
            "num-gpus": 0,
            "node-name": "head",
            "temp-dir": self.temporary,
        }
        flags = (f"--{name}={value}" for name, value in options.items())
        self.head = self._start(["ray", "start", "--head", "--block", *flags, *further_flags])
        wait_for_port(agent, self.head)


class LocalCluster(_OnLoopback):
    """A head from `ray start` in `folder`, and one more node, with one CPU each."""

    def _set_up(self) -> None:
        self._start_head(cpus=1)
        self.replace_node()
        self.wait_for_node()

    def replace_node(self) -> None:
        """Start the second node, as after it has been lost."""
        # Nodes that share a folder replace each other's copy of a job's working folder.
        folder, self._agent = self.temporary / str(len(self._started)), free_port()
        arguments = [self.address, "1", str(self._agent), str(folder), "second"]
        self.node: Process = self._start([sys.executable, "-c", _NODE, *arguments])

    def wait_for_node(self) -> None:
        wait_for_port(self._agent, self.node)

    def check_running(self) -> None:
        """A driver would try to reach a dead head for a quarter of an hour."""
        if self.head.poll() is not None or self.node.poll() is not None:
            log = (self.folder / "cluster.log").read_text()
            raise RuntimeError(f"a node of the cluster has ended:\n{log[-5000:]}")


class ScalingCluster(_OnLoopback):
    """A head with Ray's real autoscaler, whose nodes are processes on this machine."""

    def __init__(
        self,
        folder: Path,
        head_cpus: int,
        node: Mapping[str, int],
        most: int,
        version: int,
        site: Path | None = None,
    ) -> None:
        """It starts up to `most` nodes that claim the resources `node`.

        All of its processes can import from the folder `site`.
        """
        super().__init__(folder)
        if site is not None:
            self._env["PYTHONPATH"] += f"{os.pathsep}{site}"
        self._head_cpus, self._node, self._most = head_cpus, node, most
        self._env |= {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": _FAKE_HEAD,
            "RAY_enable_autoscaler_v2": str(int(version == 2)),
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": "200000000",
        } | ({"RAY_CLOUD_INSTANCE_ID": _FAKE_HEAD} if version == 2 else {})

    def _set_up(self) -> None:
        head = {"resources": {"CPU": self._head_cpus}, "node_config": {}, "max_workers": 0}
        worker = {"resources": dict(self._node), "node_config": {}, "max_workers": self._most}
        provider = {
            "type": "external",
            "module": _FAKE_PROVIDER,
            "gcs_address": self.address,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        }
        commands = ("initialization", "setup", "head_setup", "worker_setup")
        config = {
            "cluster_name": "scaling",
            "provider": provider,
            "max_workers": self._most,
            "idle_timeout_minutes": 1,
            "available_node_types": {"ray.head.default": head, "worker": worker},
            "head_node_type": "ray.head.default",
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{
                f"{kind}_commands": [] for kind in (*commands, "head_start_ray", "worker_start_ray")
            },
        }
        (file := self.folder / "autoscaler.yaml").write_text(json.dumps(config))
        self._start_head(self._head_cpus, f"--autoscaling-config={file}")

    def node_count(self) -> int:
        """Besides the head."""
        return len(self.processes(_RAYLET)) - 1
