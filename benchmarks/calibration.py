"""Whether intervals cover, identical methods get no verdict, and a planted gain is found.

    python -m benchmarks.calibration [--studies 200] [--only NAME]

Each simulated study has new identities and three seeds, and goes through the product's analysis.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from analysis.verdicts.comparisons import comparisons_table
from analysis.verdicts.final_runs import Evidence, final_runs
from analysis.verdicts.paired_test import BETTER, WORSE
from analysis.verdicts.seed_means import estimates_table
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import Method, People

UNFAIR = Method([0.35, 0.1, -0.1, -0.35], [2.9, 3.2, 3.2, 3.4])
FAIR = Method([0.0] * 4, [3.2] * 4)
COVERED = ("tmr", "fmr/A", "fnmr/A", "fpd", "fnd", "garbe", "fdr", "worst_fmr", "worst_fnmr")


@dataclass(frozen=True)
class Scenario:
    people: People
    fmr: float
    seed_noise: float = 0.03


SCENARIOS = {
    "all pairs": Scenario(People(0, identities=150, images=2), 2e-2, seed_noise=0.015),
    "few identities": Scenario(People(0, identities=20, images=5), 1e-2),
    "noisy seeds": Scenario(People(0, identities=40, images=4), 1e-2, seed_noise=0.15),
    "RFW's list": Scenario(People(0, identities=3000, listed=3000), 1e-3),
}


def simulate(scenario: Scenario, studies: int) -> dict[str, float]:
    """The share of studies in which each thing happened."""
    unfair, fair = (replace(each, seed_noise=scenario.seed_noise) for each in (UNFAIR, FAIR))
    methods = {"base": unfair, "same": unfair, "gain": fair}
    methods["unsteady"] = replace(unfair, seed_noise=3 * scenario.seed_noise)
    truths = {name: method.truth(scenario.fmr) for name, method in methods.items()}
    happened = defaultdict(list)
    for index in range(studies):
        test = {"test": replace(scenario.people, seed=index)}
        study = SimulatedStudy(methods, test, "base", fmr=scenario.fmr, seed=index)
        for name, outcome in _outcomes(study, truths):
            happened[name].append(outcome)
    found = {name: float(np.mean(outcomes)) for name, outcomes in happened.items()}
    return found | {"planted FPD difference": truths["gain"]["fpd"] - truths["base"]["fpd"]}


def _outcomes(
    study: SimulatedStudy, truths: dict[str, dict[str, float]]
) -> Iterator[tuple[str, bool]]:
    summary = study.summary()
    finals = final_runs(summary, study.results(), Evidence(summary, study.files.__getitem__))
    estimates = estimates_table(finals).set_index(["cell", "metric"])
    for cell in ("base", "gain"):
        for metric in COVERED:
            low, high = estimates.loc[(cell, metric), ["low", "high"]]
            yield f"covers {metric} of {cell}", low <= truths[cell][metric] <= high
    for size, cells in (("2", ["base", "same"]), ("2", ["base", "gain"]), ("4", list(truths))):
        chosen = {key: runs for key, runs in finals.items() if runs.cell in cells}
        rows = comparisons_table(summary, chosen, {}).set_index(["label", "metric"])
        true = [truths[cell][metric] - truths["base"][metric] for cell, metric in rows.index]
        inside = ((rows["low"] <= true) & (rows["high"] >= true)).all()
        yield f"covers every difference, {size} cells", inside
        if "same" in cells:
            wrong = rows.loc["same", "verdict"].isin([BETTER, WORSE]).any()
            yield f"identical methods called different, {size} cells", wrong
        if "gain" in cells:
            yield f"gain found, {size} cells", rows.loc[("gain", "fpd"), "verdict"] == BETTER


def single_models(scenario: Scenario, models: int) -> dict[str, float]:
    """As `audit` sees one model: coverage, and how often a fair one exceeds the fair level."""
    happened = defaultdict(list)
    for name, method in (("unfair", UNFAIR), ("fair", FAIR)):
        steady, random = replace(method, seed_noise=0), np.random.default_rng(0)
        truth = steady.truth(scenario.fmr)
        for index in range(models):
            people = replace(scenario.people, seed=index)
            found = people.assess(steady.trained(random), random, scenario.fmr)
            for metric in COVERED:
                low, high = found.intervals[metric]
                covers = low - 1e-9 <= truth[metric] <= high + 1e-9
                happened[f"covers {metric} of one {name} model"].append(covers)
            for metric in ("fpd", "fnd") if name == "fair" else ():
                above = (found.measures[metric] or 0) > found.fair_levels[metric][1]
                happened[f"fair model above the fair 95% level of {metric}"].append(above)
    return {name: float(np.mean(outcomes)) for name, outcomes in happened.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--only", choices=SCENARIOS)
    options = parser.parse_args()
    table = {
        name: simulate(scenario, options.studies) | single_models(scenario, options.studies)
        for name, scenario in SCENARIOS.items()
        if options.only in (None, name)
    }
    print(pd.DataFrame(table).round(3).to_string())


if __name__ == "__main__":
    main()
