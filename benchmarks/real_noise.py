"""Whether verdicts, floors and fronts hold on the noise of real training, by splitting its seeds.

    FAIRSWEEP_TEST_DATA=... python -m benchmarks.real_noise [--only identical|different|fronts]...

Every recorded run has the same identities and no bootstrap, so this tests the seeds' noise alone.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import moocore
import numpy as np
import pandas as pd

from analysis.fronts.front import study_front
from analysis.results.columns import RAW, VALIDATION, results_table
from analysis.uncertainty.assessment import Assessment
from analysis.verdicts.comparisons import DECLARED, comparisons_table
from analysis.verdicts.floor_check import check_floors
from analysis.verdicts.paired_test import BETTER, LEVELLED_DOWN, WORSE
from benchmarks.search.recorded import (
    BASELINE,
    CONFIGS,
    SEEDS,
    TARGETS,
    TEST,
    assessment,
    mean_over,
)
from testbed.scenarios import SCENARIOS
from testbed.world import BASE, World

FLOOR = 0.9
NAMED = (19, 34, 5)
SPLITS_PER_CONFIG, SHUFFLES = 3, 3
CALLED = (BETTER, WORSE, LEVELLED_DOWN)
Outcomes = Iterator[tuple[str, float]]


class RecordedWorld(World):
    """Each cell plays a recorded configuration, on a list of its seeds."""

    def __init__(self, cells: Mapping[str, tuple[int, Sequence[int]]], fmr: float) -> None:
        # The scenario only fills the study's summary.
        super().__init__(replace(next(iter(SCENARIOS.values())), fmr=fmr), 0)
        self._cells = cells

    def _train(self, cell: str, seed: int) -> dict[str, Assessment]:
        config, seeds = self._cells[cell]
        fmr = self.scenario.fmr
        return {name: assessment(config, seeds[seed], name, fmr) for name in (VALIDATION, TEST)}


def _world(configs: Sequence[int], seeds: Sequence[int], fmr: float) -> RecordedWorld:
    """The first configuration is the baseline. The other cells are named by their numbers."""
    names = [BASE, *map(str, configs[1:])]
    return RecordedWorld({n: (c, seeds) for n, c in zip(names, configs, strict=True)}, fmr)


def _splits(shuffles: int) -> Iterator[tuple[list[int], list[int]]]:
    """Three seeds, and the other twelve. Each shuffle gives five disjoint triples."""
    random = np.random.default_rng(0)
    for _ in range(shuffles):
        for triple in random.permutation(SEEDS).reshape(-1, 3).tolist():
            yield triple, [seed for seed in SEEDS if seed not in triple]


def _is_called(rows: pd.DataFrame) -> bool:
    return bool(rows["verdict"].isin(CALLED).any())


def identical(fmr: float) -> Outcomes:
    """Disjoint seeds of one configuration play four cells, or two cells with adaptive seeds."""
    random, cells = np.random.default_rng(0), ["a", "b", "c"]
    for config in [*CONFIGS] * SPLITS_PER_CONFIG:
        seeds = random.permutation(SEEDS).tolist()
        parts = {name: (config, seeds[3 * i : 3 * i + 3]) for i, name in enumerate([BASE, *cells])}
        world = RecordedWorld(parts, fmr)
        study = world.study(cells)
        rows = comparisons_table(study.summary, study.finals, {}, study.floors)
        rows = rows[rows["dataset"] == TEST]
        is_declared, is_rate = rows["family"] == DECLARED, rows["metric"].str.contains("/")
        yield "false verdict: three comparisons in FPD", _is_called(rows[is_declared])
        yield "false verdict: the same in TMR", _is_called(rows[~is_declared & ~is_rate])
        yield "false verdict: the groups' rates", _is_called(rows[is_rate])
        alone = world.study(cells, claims=["a"]).declared()
        yield "false verdict: one declared comparison", _is_called(alone)
        for cell in cells:
            missed = " ".join(study.floors.get((TEST, cell), []))
            yield "an identical cell is below a floor", bool(missed)
            yield "an identical cell is below a group's floor", "floor for" in missed
        halves = RecordedWorld({BASE: (config, seeds[:7]), "a": (config, seeds[7:])}, fmr)
        adaptive = halves.adaptive_study(["a"], (3, 5, 7))
        yield "false verdict: two cells with 3 to 7 seeds", _is_called(adaptive.declared())


def different(fmr: float) -> Outcomes:
    """Four cells on three shared seeds: the named configurations, and then random ones."""
    random = np.random.default_rng(0)
    for seeds, others in _splits(SHUFFLES):
        study = _world([BASELINE, *NAMED], seeds, fmr).study(list(map(str, NAMED)))
        for row in study.declared().itertuples():
            for verdict in (BETTER, LEVELLED_DOWN):
                yield f"{row.cell} against {BASELINE}: {verdict}", row.verdict == verdict
        truth = mean_over(others, "fpd", TEST, fmr)
        for _ in range(4):
            configs = random.choice(CONFIGS, 4, replace=False).tolist()
            study = _world(configs, seeds, fmr).study(list(map(str, configs[1:])))
            for row in study.declared().itertuples():
                change, is_called = truth[int(row.cell)] - truth[configs[0]], row.verdict in CALLED
                size = np.digitize(abs(change), [0.05, 0.1, 0.2])
                name = ("under 0.05", "0.05 to 0.1", "0.1 to 0.2", "over 0.2")[size]
                yield f"found where the other seeds' FPDs differ by {name}", is_called
                if is_called:
                    is_wrong = (row.verdict == WORSE) != (change > 0)
                    yield "a verdict has the other sign than the other seeds", is_wrong


def _front(seeds: Sequence[int], fmr: float) -> pd.DataFrame:
    """Every configuration, with its place on the front and its means on the test set."""
    configs = [BASELINE, *(config for config in CONFIGS if config != BASELINE)]
    study = _world(configs, seeds, fmr).study(list(map(str, configs[1:])), seeds=len(seeds))
    rows = [
        {"cell": runs.cell, "config": runs.config, "trial": f"{runs.cell} {seed}", "seed": seed}
        | {"role": "final", "status": "finished", "dataset": runs.dataset, "postprocess": RAW}
        | {"baseline": BASE, "tmr_floor": FLOOR}
        | {name: found.measures[name] for name in ("tmr", "fpd")}
        for runs in study.finals.values()
        for seed, found in runs.by_seed.items()
    ]
    results, _ = check_floors(study.summary, results_table(rows, [{}] * len(rows)), study.finals)
    return study_front(results, ["tmr", "fpd"], TEST).points.set_index("cell")


def fronts(fmr: float) -> Outcomes:
    """The front of all the configurations on three seeds, against that on the other twelve."""
    for seeds, others in _splits(1):
        found, truth = _front(seeds, fmr), _front(others, fmr)
        ours, theirs = (each.index[each["on_front"]] for each in (found, truth))
        yield "members with three seeds", len(ours)
        yield "members with the other twelve", len(theirs)
        yield "share of the three seeds' members on the other front", ours.isin(theirs).mean()
        yield "share of the other front's members found", theirs.isin(ours).mean()
        points, corner = truth[["tmr", "fpd"]], [FLOOR * truth.at[BASE, "tmr"], 1]
        volume, best = (
            moocore.hypervolume(np.array(points.loc[own]), ref=corner, maximise=[True, False])
            for own in (ours, theirs)
        )
        yield "hypervolume over the other front's, on the other seeds' test results", volume / best


PARTS = {part.__name__: part for part in (identical, different, fronts)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS)
    for part in parser.parse_args().only or PARTS:
        columns = {}
        for fmr in TARGETS:
            happened = defaultdict(list)
            for name, outcome in PARTS[part](fmr):
                happened[name].append(outcome)
            means = {name: f"{np.mean(own):.3f} of {len(own)}" for name, own in happened.items()}
            columns[f"FMR {fmr:g}"] = means
        print(pd.DataFrame(columns).to_string(), flush=True)


if __name__ == "__main__":
    main()
