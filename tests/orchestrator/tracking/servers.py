"""Real servers on loopback, which the tests start and end."""

import os
import subprocess
import sys

from orchestrator.ports import free_port
from testbed.processes import end_tree, wait_for_port


class Server:
    """A Python module that takes `--host` and `--port`. It runs during a `with` block."""

    def __init__(self, folder, *arguments, env=None, port=None):
        self.port, self._folder, self._arguments = port or free_port(), folder, arguments
        self._env = env or {}

    def start(self):
        where = ["--host", "127.0.0.1", "--port", str(self.port)]
        with (self._folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *self._arguments, *where],
                cwd=self._folder,
                env=os.environ | self._env,
                stdout=log,
                stderr=log,
            )
        try:
            wait_for_port(self.port, self.process)
        except BaseException as error:
            end_tree(self.process)
            error.add_note((self._folder / "log").read_text())
            raise

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        end_tree(self.process)


def mlflow_server(folder, *arguments, env=None, port=None):
    env = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **(env or {})}
    return Server(folder, "mlflow", "server", "--workers", "1", *arguments, env=env, port=port)
