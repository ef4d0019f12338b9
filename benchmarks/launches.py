"""What Ray Train's starts add to a search with early stopping, and to scoring it again.

    python -m benchmarks.launches [--workers 2] [--trials 4]

The trials are a few steps on 8-pixel images, so nearly all the time is that of starting them.
"""

import argparse
import tempfile
import time
from typing import Any
from unittest import mock

from orchestrator.driver import run_study
from orchestrator.jobs.heartbeat import Channel
from testbed.studies import study_of


def sweep(keys: dict[str, Any]) -> str:
    """Each job's last heartbeat says which process ran it."""
    processes, ends, close = [], [], Channel.close

    def noted(channel: Channel) -> None:
        processes.append(channel.heartbeats()[0].pid)
        ends.append(time.perf_counter())
        close(channel)

    start = time.perf_counter()
    with mock.patch.object(Channel, "close", noted):
        run_study(study_of(keys))
    later = (ends[-1] - ends[0]) / (len(ends) - 1)
    return (
        f"{len(ends)} jobs in {len(set(processes))} TorchTrainer(s); the first ended after "
        f"{ends[0] - start:.0f} s, each later one after {later:.1f} s more, "
        f"and the sweep after {time.perf_counter() - start:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--trials", type=int, default=4)
    arguments = parser.parse_args()
    study = {
        "data": {
            "train": {"format": "synthetic", "identities": 24, "max_images": 4},
            "validation": 0.4,
        },
        "trial": {"backbone": "tiny", "image_size": 8, "epochs": 4, "batch_size": 32},
        "search": {
            "trials": arguments.trials,
            "space": {"optimizer.lr": {"low": 0.01, "high": 0.1}},
            "early_stop": True,
        },
        "resources": {
            "gpus": 0,
            "workers": arguments.workers,
            "launcher": "train",
            "max_trials": 1,
        },
    }
    with tempfile.TemporaryDirectory() as scratch:
        print("search:", sweep(study | {"output": scratch, "fmr": 0.2}), flush=True)
        print("at another FMR:", sweep(study | {"output": scratch, "fmr": 0.1}), flush=True)


if __name__ == "__main__":
    main()
