"""Every check and benchmark that needs a GPU, from the repository's root.

    python -m benchmarks.gpu [NAME]...

Each part stands alone, for a GPU that is at hand only for minutes, and says how long it took.
It goes on after a failure, and names the failures last. `parity` runs only where FACES is set.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time

import torch

_COMPILING_TESTS = "tests/trainers/speed"
_SIDE_BY_SIDE = ("-n", "auto", "--maxprocesses", "8", "--dist", "load")


def checks(output: str) -> dict[str, list[str]]:
    # Two workers meet through NCCL. With one GPU, Ray Train still runs each trial.
    resources = f"resources={{gpus: 1, workers: {min(2, torch.cuda.device_count())}}}"
    sweep = ["ablation.yaml", "--output", output, "--set", resources]
    found = {
        "tests": ["pytest", "-m", "gpu", "--ignore", _COMPILING_TESTS],
        # Compiling takes most of these tests' time, and is work for the processor.
        "graphs": ["pytest", "-m", "gpu", _COMPILING_TESTS, *_SIDE_BY_SIDE],
        "speed": ["benchmarks.speed"],
        "speed100": ["benchmarks.speed", "--backbone", "iresnet100", "--no-methods"],
        "meta": ["benchmarks.meta_step"],
        "packing": ["benchmarks.packing"],
        "scoring": ["benchmarks.scoring", "--device", "cuda"],
        "sweep": ["orchestrator.sweep", *sweep, "--set", "search.trials=1", "--set", "seeds=[0]"],
    }
    return found | ({"parity": ["benchmarks.parity"]} if "FACES" in os.environ else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these")
    names = parser.parse_args().names
    if not torch.cuda.is_available():
        sys.exit("PyTorch sees no GPU.")
    with tempfile.TemporaryDirectory() as output:
        known, failed = checks(output), []
        if unknown := set(names) - known.keys():
            parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}")
        for name in names or known:
            print(f"\n== {name}", flush=True)
            start = time.monotonic()
            if subprocess.run([sys.executable, "-m", *known[name]], check=False).returncode:
                failed.append(name)
            print(f"== {name} took {time.monotonic() - start:.0f} s", flush=True)
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
