import socket
from contextlib import ExitStack

import pytest

from analysis.errors import ClusterError
from orchestrator import ports


def test_the_system_never_hands_a_chosen_port_to_another_socket():
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(200)]
        assert not [server for server in servers if server.getsockname()[1] in ports.PORTS]


def test_a_port_that_is_in_use_or_was_chosen_before_is_passed_over(monkeypatch):
    busy, promised, free = (ports.free_port() for _ in range(3))
    monkeypatch.setattr(ports, "PORTS", [busy, promised, free])
    monkeypatch.setattr(ports, "_chosen", {promised})
    with socket.create_server(("127.0.0.1", busy)):
        assert ports.free_port() == free
        with pytest.raises(ClusterError, match="no port"):
            ports.free_port()
