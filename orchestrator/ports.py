"""Chooses ports for servers that start a little later."""

import secrets
import socket
from contextlib import suppress

from analysis.errors import ClusterError

# Above Ray's workers' ports, and below those that Linux and macOS hand out by themselves. One of
# those, though free now, may go to any of Ray's many other sockets before its server has started.
PORTS = range(20_000, 32_768)
_chosen: set[int] = set()


def free_port() -> int:
    """A port on loopback that nothing uses, and that this process has not been given before."""
    start = secrets.randbelow(len(PORTS))
    for port in (*PORTS[start:], *PORTS[:start]):
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            if port not in _chosen:
                _chosen.add(port)
                return port
    raise ClusterError(f"no port from {PORTS[0]} to {PORTS[-1]} is free on this machine")
