"""Whether the tuned path ends where the plain one does, on real faces.

    FACES=/path/to/faces python -m benchmarks.parity [--output DIR]

Trains DeSCon from scratch with three seeds on each path. The plain one is uncompiled float32.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from orchestrator.console import show_log
from orchestrator.driver import run_study
from testbed.studies import study_of

STUDY = {
    "data": {
        "train": "${FACES}/train",
        "validation": "none",
        "test": {
            "listed": "${FACES}/test",
            "all": {"path": "${FACES}/test", "protocol": "all_pairs"},
        },
    },
    "trial": {
        **{"backbone": "tiny", "image_size": 32, "epochs": 8},
        **{"head.scale": 16, "head.margin": 0.2, "pair_loss": "descon", "weighting": "group"},
    },
    "fmr": 1e-2,
    "seeds": [0, 1, 2],
}
PATHS = {"plain": {"compile": False, "precision": "fp32"}, "tuned": {"compile": True}}


def final_runs(output: Path) -> Iterator[dict[str, object]]:
    for path, resources in PATHS.items():
        keys = {"resources": resources, "output": str(output.absolute() / path)}
        outcome = run_study(study_of(STUDY | keys))
        for trial in outcome.plan.trials():
            epochs = trial.state.epochs
            row: dict[str, object] = {
                f"loss, epoch {n}": epochs[n - 1].curves["loss"] for n in (1, 2, 4, 8)
            }
            row |= {name: trial.value(name, "all") for name in ("tmr", "fpd")}
            row["accuracy"] = trial.value("accuracy", "listed")
            yield row | {"path": f"{path}: {epochs[-1].hardware}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path)
    output = parser.parse_args().output
    show_log()
    with tempfile.TemporaryDirectory() as scratch:
        runs = pd.DataFrame(final_runs(output or Path(scratch)))
    print(runs.groupby("path").agg(["mean", "std"]).T.round(4).to_string())


if __name__ == "__main__":
    main()
