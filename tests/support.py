"""What the tests of every package need."""

import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run_without(libraries, code, *arguments):
    """What the code prints in a new process, which must not import these libraries."""
    script = f"import sys\n{code}\nassert not {set(libraries)} & sys.modules.keys()"
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_two_ranks(module, folder, *arguments):
    """Run a module as two processes, which meet on loopback through `join_two_ranks`."""
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", module, str(rank), folder, *arguments],
            cwd=ROOT,
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@contextmanager
def join_two_ranks():
    """In a process of `run_two_ranks`: its rank, the folder and the other arguments."""
    from torch import distributed

    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    distributed.init_process_group(
        "gloo", (folder / "store").as_uri(), timedelta(seconds=120), world_size=2, rank=rank
    )
    yield rank, folder, sys.argv[3:]
    distributed.destroy_process_group()
