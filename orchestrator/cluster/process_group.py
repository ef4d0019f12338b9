"""Joins a trial's workers in one torch process group."""

import os
import socket
import tempfile
import uuid
from datetime import timedelta
from ipaddress import ip_address

import psutil
import ray
from torch import distributed

from analysis.errors import reason_of
from trainers.errors import MachineError
from trainers.worker import Worker

# Workers wait in a collective while one of them assesses a set's scores, which can take long.
# It is the driver that notices a stall, from the heartbeats, so this only has to end some day.
_LONGEST_WAIT = timedelta(days=1)


def meeting_point() -> str:
    """Called by the first rank: where the others will find it."""
    address = ip_address(ray.util.get_node_ip_address())
    if address.is_loopback:
        # A cluster on loopback is one machine, and torch's server would listen on every interface.
        return f"file://{tempfile.gettempdir()}/fairsweep-{uuid.uuid4().hex}"
    with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
        probe.bind((str(address), 0))
        host = f"[{address}]" if address.version == 6 else address
        return f"tcp://{host}:{probe.getsockname()[1]}"


def join_group(worker: Worker, meeting_at: str, timeout: timedelta = _LONGEST_WAIT) -> None:
    # By itself gloo listens wherever the host's name points, which on Debian is loopback.
    own_address = ray.util.get_node_ip_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == own_address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    try:
        distributed.init_process_group(
            # What the ranks exchange as they embed and score is in the CPU's memory.
            "cpu:gloo,cuda:nccl" if worker.device.type == "cuda" else "gloo",
            init_method=meeting_at,
            timeout=timeout,
            rank=worker.rank,
            world_size=worker.count,
        )
    except (RuntimeError, OSError) as error:
        raise MachineError(f"its workers could not meet: {reason_of(error)}") from error
