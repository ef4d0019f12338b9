"""What the test clusters share: Ray's processes, started privately and ended by their ids."""

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from testbed.processes import end_tree

ROOT = Path(__file__).parents[1]
Process = subprocess.Popen[bytes]
# How Ray names the processes of Tune's trials and of Train's workers.
TUNE_TRIAL, TRAIN_WORKER = "ray::ImplicitFunc", "ray::RayTrainWorker"


class RayProcesses:
    """A cluster that lives as long as its `with` block, and logs to `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.home = folder, folder / "home"
        self._started: list[Process] = []
        self._env = os.environ | {
            "HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_health_check_period_ms": "1000",
            "RAY_enable_worker_prestart": "0",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def __enter__(self) -> Self:
        self.home.mkdir(parents=True)
        # Without this file Ray asks cloud metadata services who they are.
        (self.home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        try:
            self._set_up()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for process in reversed(self._started):
            end_tree(process)

    def processes(self, title: str, below: Process | None = None) -> list[psutil.Process]:
        """The processes with this title, of one node or of the whole cluster."""
        found = []
        for root in (root for root in ([below] if below else self._started) if root.poll() is None):
            for child in psutil.Process(root.pid).children(recursive=True):
                with suppress(psutil.Error):
                    if "".join(child.cmdline()).startswith(title):
                        found.append(child)
        return found

    def _set_up(self) -> None:
        raise NotImplementedError

    def _start(self, command: list[str]) -> Process:
        with (self.folder / "cluster.log").open("a") as log:
            process = subprocess.Popen(
                command, env=self._env, cwd=self.folder, stdout=log, stderr=log
            )
        self._started.append(process)
        return process
