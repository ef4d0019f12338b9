"""Waits for and ends the servers that tests and benchmarks start."""

import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def wait_for_port(port: int, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise RuntimeError(f"{process.args!r} did not start")


def wait_until(condition: Callable[[], object], seconds: float = 300) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"it did not happen in {seconds} seconds")
        time.sleep(0.2)


def end_tree(process: subprocess.Popen[bytes]) -> None:
    """Kill a process that we started, and whatever it started."""
    if process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(process.pid)
            for member in [parent, *parent.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
    process.wait()
