"""Small trials an hour, packed on one GPU and one at a time.

    python -m benchmarks.packing [--share 0.125] [--trials 32]

Both run in Tune's reused actors. Timing starts once every actor has finished its first trial.
"""

import argparse
import tempfile

from orchestrator.driver import run_study
from testbed.studies import study_of


def trials_an_hour(share: float, trials: int) -> float:
    slots = round(1 / share)
    with tempfile.TemporaryDirectory() as output:
        study = study_of(
            {
                "output": output,
                "data": {"train": "synthetic", "validation": 0.2},
                "trial": {"backbone": "tiny", "image_size": 32, "epochs": 20, "head.scale": 16},
                "seeds": list(range(slots + trials)),
                "resources": {"gpus": share, "cpus": 1, "launcher": "inline"},
            }
        )
        ends = sorted(trial.state.epochs[-1].time for trial in run_study(study).plan.trials())
    return 3600 * trials / (ends[-1] - ends[slots - 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--share", type=float, default=0.125)
    parser.add_argument("--trials", type=int, default=32)
    options = parser.parse_args()
    alone, packed = (trials_an_hour(share, options.trials) for share in (1, options.share))
    print(f"Trials an hour: {alone:.0f} one at a time, {packed:.0f} packed: {packed / alone:.2f}x")


if __name__ == "__main__":
    main()
