"""What a trial costs beyond its training, early and late in a long search.

    python -m benchmarks.overhead [--trials 1000]

Each trial is one step on 8-pixel images, with everything else real: TPE, Tune, the store, MLflow.
"""

import argparse
import logging
import re
import tempfile
import time

import psutil

from orchestrator.driver import run_study
from testbed.studies import study_of

_WINDOW = 80
_EARLY = 100  # the trial that ends the early window


class Watcher(logging.Handler):
    """Notes the time and the driver's memory whenever a run ends."""

    def __init__(self) -> None:
        super().__init__()
        self.marks: list[tuple[float, int]] = []
        self.slots = 1

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.match(r"Running (\d+)", record.getMessage()):
            self.slots = int(found[1])
        elif re.search(r"\[\d+/\d+\]", record.getMessage()):
            self.marks.append((time.perf_counter(), psutil.Process().memory_info().rss))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    if trials <= _EARLY:
        parser.error(f"--trials must be over {_EARLY}, the trial that the last is compared with")
    space = {
        key: {"low": 0.01, "high": 0.5, "log": True} for key in ("optimizer.lr", "head.margin")
    }
    study = {
        "data": {
            "train": {"format": "synthetic", "identities": 24, "max_images": 4},
            "validation": 0.4,
        },
        "trial": {"backbone": "tiny", "image_size": 8, "epochs": 1, "batch_size": 32},
        "search": {"trials": trials, "space": space},
        "resources": {"gpus": 0},
        "fmr": 0.2,
    }
    log, watcher = logging.getLogger("fairsweep"), Watcher()
    log.addHandler(watcher)
    log.setLevel(logging.INFO)
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        run_study(study_of(study | {"output": scratch}))
        whole = time.perf_counter() - start

    marks, costs = watcher.marks, []
    print(f"{trials} trials, {watcher.slots} at a time: {whole:.0f} s from start to outputs")
    for end in (_EARLY, trials):
        costs.append((marks[end - 1][0] - marks[end - 1 - _WINDOW][0]) / _WINDOW)
        print(
            f"the {_WINDOW} trials up to {end}: {costs[-1]:.2f} s on the clock each, or "
            f"{costs[-1] * watcher.slots:.2f} s of a worker, training included"
        )
    growth = (marks[trials - 1][1] - marks[_EARLY - 1][1]) / (trials - _EARLY)
    print(
        f"late over early: {costs[1] / costs[0]:.2f}; driver memory: {growth / 1e6:.2f} MB a trial"
    )


if __name__ == "__main__":
    main()
