"""The cost of one model's intervals, and of a large study's report.

python -m benchmarks.analysis_speed [--trials 1000] [--keep FOLDER]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from analysis.report.write import write_report
from testbed.scenarios import FAIR, SCENARIOS, UNFAIR
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import People


def time_intervals() -> None:
    scenario, random = SCENARIOS["RFW's list"], np.random.default_rng(0)
    times = []
    for _ in range(6):
        started = time.perf_counter()
        found = scenario.people.assess(UNFAIR.trained(random), random, scenario.fmr)
        times.append(time.perf_counter() - started)
    pairs = sum(found.measures[kind] or 0 for kind in ("impostors", "genuines"))
    print(
        f"{len(found.replicates('tmr')):,} replicates and every interval on {pairs:,} pairs: "
        f"{times[0]:.2f} s the first time, then {np.median(times[1:]):.2f} s"
    )


def time_report(trials: int, folder: Path) -> None:
    methods = {"ArcFace": UNFAIR, "CosFace": UNFAIR, "DeSCon": FAIR, "MvCoM": FAIR}
    sets = {name: People(seed, 4, 25, 3) for seed, name in enumerate(["validation", "test"])}
    study = SimulatedStudy(methods, sets, "ArcFace", search_trials=trials // len(methods) - 3)
    started = time.perf_counter()
    findings = study.findings()
    analysed = time.perf_counter()
    write_report(findings, folder)
    print(
        f"{findings.results['trial'].nunique():,} trials: {analysed - started:.1f} s to analyse, "
        f"{time.perf_counter() - analysed:.1f} s to write the report, figures and tables"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="an existing folder for the report")
    options = parser.parse_args()
    time_intervals()
    with tempfile.TemporaryDirectory() as scratch:
        time_report(options.trials, options.keep or Path(scratch))


if __name__ == "__main__":
    main()
