"""Trains the pool in pool.yaml, and writes each trial's validation curves to curves.csv.

FACES=/path/to/faces python -m benchmarks.search.record [OUTPUT]
"""

import sys
from pathlib import Path

import pandas as pd

from orchestrator.console import show_log
from orchestrator.driver import run_study
from search_spaces.study import load_study

POOL, CURVES = (Path(__file__).with_name(name) for name in ("pool.yaml", "curves.csv"))


def main() -> None:
    show_log()
    outcome = run_study(load_study(POOL, output=sys.argv[1] if sys.argv[1:] else None))
    rows = [
        dict(trial.values)
        | {
            f"{metric}_{number}": round(epoch.validation[metric] or 0, 4)
            for metric in ("tmr", "fpd")
            for number, epoch in enumerate(trial.state.epochs, 1)
        }
        for trial in outcome.plan.trials()
        if trial.role == "search" and trial.status == "finished"
    ]
    pd.DataFrame(rows).to_csv(CURVES, index=False)


if __name__ == "__main__":
    main()
