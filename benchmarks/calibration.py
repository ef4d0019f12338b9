"""Whether identical methods get no verdict, a planted gain is found, and intervals cover.

    python -m benchmarks.calibration [PART] [--studies 100] [--only NAME]...

Each simulated study has new identities, and goes through the product's own analysis. The part
`verdicts` has three seeds, `seeds` has up to twenty, `adaptive` sets adaptive seeds beside fixed
ones, `references` has a fixed model as the baseline, and `intervals` looks at single models.
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, WORSE
from search_spaces.file.schema import AdaptiveSeeds
from testbed.scenarios import SCENARIOS, Scenario
from testbed.world import FIXED, World

COVERED = ("tmr", "fmr/A", "fnmr/A", "fpd", "fnd", "garbe", "fdr", "worst_fmr", "worst_fnmr")
FOUR_CELLS = ("same", "gain", "unsteady")
IDENTICAL = ("same", "same 2", "same 3")
LOOKS = AdaptiveSeeds(start=3, max=10).looks
Outcomes = Iterator[tuple[str, float]]


def _is_called(rows: pd.DataFrame) -> bool:
    return bool(rows["verdict"].isin([BETTER, WORSE, LEVELLED_DOWN]).any())


def verdicts(world: World) -> Outcomes:
    """Three seeds and four cells, of which one has three times the others' seed noise."""
    one, every = (world.study(FOUR_CELLS, claims=claims) for claims in (["gain"], FOUR_CELLS))
    gain = one.declared().iloc[0]
    yield "gain found, one comparison declared", gain["verdict"] == BETTER
    yield "gain found, none declared", every.declared().at[1, "verdict"] == BETTER
    yield "gain called levelled down", gain["verdict"] == LEVELLED_DOWN
    yield "true change in FPD", world.true_change("gain", "fpd")
    yield "measured change in FPD", gain["value"] - gain["baseline_value"]
    yield "true change in what is tested", (truth := one.true_difference("gain"))
    yield "measured change in what is tested", gain["difference"]
    yield "its interval covers", gain["low"] <= truth <= gain["high"]
    yield "detectable", gain["detectable"]

    identical = world.study(IDENTICAL)
    yield "false verdict among identical cells, declared", _is_called(identical.declared())
    others = identical.exploratory().query("dataset == 'test'")
    is_rate = others["metric"].str.contains("/")
    yield "false verdict among identical cells, other objectives", _is_called(others[~is_rate])
    yield "false verdict among identical cells, group rates", _is_called(others[is_rate])
    yield "an identical cell is below a floor", ("test", "same") in identical.floors
    for cell in ("same", "unsteady"):
        alone = world.study(FOUR_CELLS, claims=[cell]).declared()
        yield f"false verdict on one declared cell: {cell}", _is_called(alone)
    for cell in ("overshoots", "damages a group", "wrecks a group"):
        found = world.study([cell, "same", "unsteady"], claims=[cell]).declared()
        yield f"called better: {cell}", found.at[0, "verdict"] == BETTER


def seeds(world: World) -> Outcomes:
    """Coverage as seeds are added."""
    for count in (3, 5, 8, 20):
        study = world.study(["gain"], seeds=count)
        gain = study.declared().iloc[0]
        yield (
            f"covers at {count} seeds",
            gain["low"] <= study.true_difference("gain") <= gain["high"],
        )


def adaptive(world: World) -> Outcomes:
    """What adaptive seeds cost and find beside fixed ones, among three claims with one true."""
    cells = ("gain", "same", "same 2")
    for count in LOOKS:
        found = world.study(cells, seeds=count).declared().at[0, "verdict"]
        yield f"gain found with {len(cells) * count + count} runs", found == BETTER
    study = world.adaptive_study(cells, LOOKS)
    yield "gain found with adaptive seeds", study.declared().at[0, "verdict"] == BETTER
    yield "runs with adaptive seeds", study.runs
    identical = world.adaptive_study(IDENTICAL, LOOKS)
    yield "false verdict with adaptive seeds", _is_called(identical.declared())
    loss = world.adaptive_study(cells, LOOKS, reverse=True).declared().iloc[0]
    yield "loss of the same size found with adaptive seeds", loss["verdict"] == WORSE


def references(world: World) -> Outcomes:
    """Another reference, and then a cell with three seeds, as the one claim against a reference."""
    for side, prefix in (("reference", FIXED), ("cell", "")):
        same, gain = (world.against_reference([prefix + name]) for name in ("same", "gain"))
        yield f"{side}: false verdict on the claim", _is_called(same.declared())
        others = same.exploratory().query("dataset == 'test'")
        is_rate = others["metric"].str.contains("/")
        yield f"{side}: false verdict in TMR", _is_called(others[~is_rate])
        yield f"{side}: false verdict among group rates", _is_called(others[is_rate])
        found, truth = gain.declared().iloc[0], gain.true_difference(prefix + "gain")
        yield f"{side}: gain found", found["verdict"] == BETTER
        yield f"{side}: gain called levelled down", found["verdict"] == LEVELLED_DOWN
        yield f"{side}: its interval covers", found["low"] <= truth <= found["high"]


def intervals(world: World) -> Outcomes:
    """As `audit` sees one model: coverage, and how often a fair one exceeds the fair level."""
    scenario, people = world.scenario, world.people["test"]
    fair = replace(scenario.methods["gain"], mated=[3.2] * people.groups)
    for name, method in (("unfair", scenario.baseline), ("fair", fair)):
        steady = replace(method, seed_noise=0)
        truth = steady.truth(scenario.fmr, people.weights)
        found = people.assess(steady.trained(world.random), world.random, scenario.fmr)
        for metric in COVERED:
            low, high = found.intervals[metric]
            yield f"covers {metric} of one {name} model", low - 1e-9 <= truth[metric] <= high + 1e-9
    for metric in ("fpd", "fnd"):
        above = (found.measures[metric] or 0) > found.fair_levels[metric][1]
        yield f"fair model above the fair 95% level of {metric}", above


PARTS = {part.__name__: part for part in (verdicts, seeds, adaptive, references, intervals)}


def simulate(
    part: Callable[[World], Outcomes], scenario: Scenario, studies: int
) -> dict[str, float]:
    """The mean of each outcome over the studies."""
    happened = defaultdict(list)
    for index in range(studies):
        for name, outcome in part(World(scenario, index)):
            happened[name].append(outcome)
    means = {name: float(np.nanmean(outcomes)) for name, outcomes in happened.items()}
    return means | (_saving(means) if part is adaptive else {})


def _saving(means: dict[str, float]) -> dict[str, float]:
    """The adaptive runs over the fewest fixed ones that find the gain as often, interpolated."""
    runs, power = 4 * np.array(LOOKS), means["gain found with adaptive seeds"]
    powers = np.maximum.accumulate([means[f"gain found with {count} runs"] for count in runs])
    powers, first = np.unique(powers, return_index=True)
    fixed = float(np.interp(power, powers, runs[first]))
    return {"adaptive runs over fixed ones": means["runs with adaptive seeds"] / fixed}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=PARTS, default="verdicts")
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--only", action="append", choices=SCENARIOS)
    options = parser.parse_args()
    for name in options.only or SCENARIOS:
        found = simulate(PARTS[options.part], SCENARIOS[name], options.studies)
        print(pd.DataFrame({name: found}).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
