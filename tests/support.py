"""What the tests of every package need."""

import subprocess
import sys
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
