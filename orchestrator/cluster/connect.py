"""Joins the cluster that the sweep was submitted to, or starts a private Ray on this machine."""

import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import ray_constants, worker

from analysis.errors import InputError, reason_of

# Ray's token loader keeps the first token that it sees, so one serves the whole process.
_PRIVATE_TOKEN = secrets.token_hex(32)
# Ray puts sockets in its folder, and their paths may not exceed 107 bytes.
_MAX_TEMPORARY_ROOT = 20
_API_SERVER = "RAY_API_SERVER_ADDRESS"


def is_private() -> bool:
    """Whether `connect` would start a Ray of its own."""
    return not ray.is_initialized() and os.environ.get("RAY_ADDRESS", "local") in ("", "local")


@contextmanager
def connect(needs_dashboard: bool) -> Iterator[None]:
    """A Ray that the caller has already initialised is used, and left running."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray\b")
        if not ray.is_initialized():
            if is_private():
                _start_private(stack, needs_dashboard)
            else:
                _join(stack)
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _patched(module: object, name: str, value: object) -> Iterator[None]:
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def _join(stack: ExitStack) -> None:
    address = os.environ["RAY_ADDRESS"]
    if address.startswith("http"):
        raise InputError(
            f"RAY_ADDRESS is a job server, {address}. Start the sweep with `ray job submit`, or "
            "unset RAY_ADDRESS to run it on this machine."
        )
    # Without this, Ray Train's clean-up guesses the cluster, and may leak the workers' resources.
    variables = {} if _API_SERVER in os.environ else {_API_SERVER: address}
    try:
        _initialise(stack, address=address, runtime_env={"env_vars": variables})
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        reason = reason_of(error, 500)
        raise InputError(f"cannot join the Ray cluster at {address}: {reason}") from error


def _start_private(stack: ExitStack, needs_dashboard: bool) -> None:
    short = len(tempfile.gettempdir()) <= _MAX_TEMPORARY_ROOT
    scratch = tempfile.TemporaryDirectory(
        prefix="fs-", dir=None if short else "/tmp", ignore_cleanup_errors=True
    )
    folder, port = Path(stack.enter_context(scratch)), free_port()
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    variables = {
        # In this mode, made for laptops, every Ray server listens on loopback only.
        ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        _API_SERVER: f"http://127.0.0.1:{port}",
        # Workers started ahead of time lack the job's environment, and are never used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        **_token_variables(),
    }
    stack.enter_context(environment(variables))
    stack.enter_context(_patched(ray_constants, "ENABLE_RAY_CLUSTER", False))

    # Ray asks the Azure, Google and AWS metadata services who they are, even with statistics
    # off, unless this file is in its home folder. So its servers get a home of their own.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    home = str(Path.home())
    with environment({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
        _initialise(
            stack,
            address="local",
            num_cpus=_usable_cpus(),
            include_dashboard=needs_dashboard,
            dashboard_host="127.0.0.1",
            dashboard_port=port,
            runtime_env={"env_vars": {"HOME": home}},
            _temp_dir=str(folder),
        )


def _initialise(stack: ExitStack, **arguments: Any) -> None:
    # Ray prints a paragraph for each dead worker whatever it is told. We report those ourselves.
    stack.enter_context(_patched(worker, "print_to_stdstream", lambda *_, **__: None))
    stack.callback(ray.shutdown)
    handler = signal.getsignal(signal.SIGTERM)
    ray.init(log_to_driver=False, logging_level=logging.CRITICAL, **arguments)
    # Ray's own handler would end the process before the results are written.
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def _token_variables() -> dict[str, str]:
    """Ray would look for its token in the home folder, which its servers do not share."""
    if os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH"):
        return {}
    existing = Path.home() / ".ray" / "auth_token"
    if existing.is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(existing)}
    return {"RAY_AUTH_TOKEN": _PRIVATE_TOKEN}


def _usable_cpus() -> int | None:
    """Ray heeds container limits, but not the CPUs that Slurm or `taskset` allow."""
    limits = [len(os.sched_getaffinity(0))] if hasattr(os, "sched_getaffinity") else []
    if (slurm := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdecimal():
        limits.append(int(slurm))
    return min((limit for limit in limits if limit < (os.cpu_count() or 0)), default=None)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
