"""Separate hosts on one machine, joined by a network of their own, and a Ray cluster on them.

Each has its own name, addresses, temporary folder and Docker's 64 MB of shared memory. They share
every other folder, as hosts share a network file system. Making them takes root and iproute2.
"""

import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from testbed.processes import wait_until
from testbed.ray_processes import Process, RayProcesses

TEMPORARY = "/var/tmp"
# Debian points a host's own name at loopback, which is a trap for whatever listens there.
_BECOME_A_HOST = f"""
set -e
hostname "$1"
mount -t tmpfs tmpfs {TEMPORARY}
mount -t tmpfs -o size=64m tmpfs /dev/shm
printf '127.0.0.1 localhost\\n%s\\n' "$2" > {TEMPORARY}/hosts
mount --bind {TEMPORARY}/hosts /etc/hosts
ip link set lo up
touch "$3"
exec sleep infinity
"""


def can_make_hosts() -> bool:
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        return False
    trial = ["unshare", "--net", "--mount", "--uts", "ip", "link", "add", "br0", "type", "bridge"]
    return subprocess.run(trial, capture_output=True).returncode == 0


class Hosts(RayProcesses):
    """The first host holds the switch. No packet can leave them."""

    def __init__(self, folder: Path, names: Sequence[str], own_name_is_loopback: bool) -> None:
        super().__init__(folder)
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
        self._first, self._own_name_is_loopback = names[0], own_name_is_loopback
        self._holders: dict[str, Process] = {}
        # They would tie Ray and gloo to loopback.
        for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME"):
            self._env.pop(name, None)
        self._env |= {"TMPDIR": TEMPORARY, "RAY_TMPDIR": TEMPORARY, "PYTHONUNBUFFERED": "1"}
        self.env = self._env

    def on(self, host: str, *command: object) -> list[str]:
        """The command line that runs this command on that host."""
        enter = ["nsenter", f"--target={self._holders[host].pid}", "--net", "--mount", "--uts"]
        return [*enter, f"--wdns={self.folder}", *map(str, command)]

    def run(self, host: str, *command: object) -> str:
        done = subprocess.run(
            self.on(host, *command), env=self.env, capture_output=True, text=True, timeout=300
        )
        if done.returncode:
            raise RuntimeError(f"{command} failed on {host}: {done.stdout}{done.stderr}")
        return done.stdout

    def set_link(self, host: str, state: str) -> None:
        """Pull the host's cable from the switch with `down`, and put it back with `up`."""
        self.run(self._first, "ip", "link", "set", f"to-{host}", state)

    def separate(self, one: str, other: str, apart: bool = True) -> None:
        """Drop all packets between these two, which both still reach the first host."""
        for host in (one, other):
            port = ["dev", f"to-{host}", "isolated", "on" if apart else "off"]
            self.run(self._first, "bridge", "link", "set", *port)

    def _set_up(self) -> None:
        for name in self.addresses:
            known = self.addresses | ({name: "127.0.1.1"} if self._own_name_is_loopback else {})
            table = "\n".join(f"{address} {host}" for host, address in known.items())
            ready = self.folder / f"{name}.ready"
            script = ["sh", "-c", _BECOME_A_HOST, "sh", name, table, str(ready)]
            self._holders[name] = self._start(["unshare", "--net", "--mount", "--uts", *script])
            wait_until(ready.exists, 30)
        self.run(self._first, "ip", "link", "add", "eth0", "type", "bridge")
        for name, address in self.addresses.items():
            if name != self._first:
                peer = ["peer", "name", "eth0", "netns", self._holders[name].pid]
                self.run(self._first, "ip", "link", "add", f"to-{name}", "type", "veth", *peer)
                self.run(self._first, "ip", "link", "set", f"to-{name}", "master", "eth0", "up")
            self.run(name, "ip", "address", "add", f"{address}/24", "dev", "eth0")
            self.run(name, "ip", "link", "set", "eth0", "up")


class RayOnHosts(Hosts):
    """A `ray start` on each host, with these CPUs. The first is the head."""

    def __init__(self, folder: Path, cpus: Mapping[str, int]) -> None:
        super().__init__(folder, list(cpus), own_name_is_loopback=True)
        self._cpus = cpus
        self.nodes: dict[str, Process] = {}
        self.env = self._env | {"RAY_ADDRESS": f"{self.addresses[self._first]}:6379"}

    def start_node(self, host: str) -> None:
        role = "--head" if host == self._first else f"--address={self.env['RAY_ADDRESS']}"
        options = [f"--node-ip-address={self.addresses[host]}", f"--num-cpus={self._cpus[host]}"]
        options += ["--num-gpus=0", "--object-store-memory=100000000", "--block"]
        before = self._nodes_started()
        self.nodes[host] = node = self._start(self.on(host, "ray", "start", role, *options))
        wait_until(lambda: self._nodes_started() > before or node.poll() is not None)
        if node.poll() is not None:
            raise RuntimeError(f"Ray did not start on {host}: see {self.folder}/cluster.log")

    def _set_up(self) -> None:
        super()._set_up()
        # One at a time, since a node gives up if its agents take over 15 seconds to start.
        for host in self._cpus:
            self.start_node(host)

    def _nodes_started(self) -> int:
        return (self.folder / "cluster.log").read_text().count("Ray runtime started")
