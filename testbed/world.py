"""One draw of identities, on which many simulated studies share their runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import pandas as pd

from analysis.measures.band import band_of
from analysis.results.claims import Claim
from analysis.results.columns import RAW, REFERENCE, VALIDATION, results_table
from analysis.uncertainty.assessment import Assessment
from analysis.verdicts.comparisons import declared_comparisons, exploratory_comparisons
from analysis.verdicts.contrast import contrast_of
from analysis.verdicts.final_runs import FinalRuns
from analysis.verdicts.floor_check import check_floors
from analysis.verdicts.looks import open_claims
from analysis.verdicts.signed_gini import SignedGini
from testbed.scenarios import Scenario
from testbed.simulated_study import SimulatedStudy
from testbed.simulation import Method, true_rates

BASE = "base"
# Starts the name of a fixed model, which has exactly the levels of the method named after it.
FIXED = "fixed "


class World:
    """A cell is named after its scenario's method. `same`, `same 2`... are the baseline's."""

    def __init__(self, scenario: Scenario, index: int) -> None:
        self.scenario, self.random = scenario, np.random.default_rng(index)
        names = enumerate([VALIDATION, "test"])
        self.people = {name: replace(scenario.people, seed=2 * index + n) for n, name in names}
        self.run = cache(self._train)

    def _train(self, cell: str, seed: int) -> dict[str, Assessment]:
        levels = self.method_of(cell).trained(self.random)
        sets = self.people.items()
        return {name: own.resample(levels, self.random, self.scenario.fmr) for name, own in sets}

    def method_of(self, cell: str) -> Method:
        method = self.scenario.methods.get(cell.removeprefix(FIXED), self.scenario.baseline)
        return replace(method, seed_noise=0) if cell.startswith(FIXED) else method

    def true_change(self, cell: str, metric: str) -> float:
        methods, weights = self.scenario.methods, self.scenario.people.weights
        ours, theirs = (methods[name].truth(self.scenario.fmr, weights) for name in (cell, BASE))
        return ours[metric] - theirs[metric]

    def study(self, cells: Sequence[str], claims: Sequence[str] = (), seeds: int = 3) -> "Study":
        """The baseline and these cells. By default each is a claim."""
        return Study(self, dict.fromkeys([BASE, *cells], seeds), claims or cells, [seeds])

    def against_reference(self, cells: Sequence[str], seeds: int = 3) -> "Study":
        """The baseline is a reference, and each of these cells or references is a claim."""
        counts = {name: 1 if name.startswith(FIXED) else seeds for name in [FIXED + BASE, *cells]}
        return Study(self, counts, cells, [seeds])

    def adaptive_study(
        self, cells: Sequence[str], looks: Sequence[int], reverse: bool = False
    ) -> "Study":
        """With seeds added as the planner adds them."""
        study = Study(self, dict.fromkeys([BASE, *cells], looks[0]), cells, looks, reverse)
        claims = study.summary.declared
        for look in looks[1:]:
            claims = open_claims(claims, len(cells), study.finals, study.summary.baselines, looks)
            more = {name: look for claim in claims for name in (claim.cell, claim.against)}
            study = Study(self, study.seeds | more, cells, looks, reverse)
        return study


class Study:
    """The first of `seeds` is the baseline. With `reverse`, it is claimed to beat the cells."""

    def __init__(
        self,
        world: World,
        seeds: dict[str, int],
        claims: Sequence[str],
        looks: Sequence[int],
        reverse: bool = False,
    ) -> None:
        self._world, self.seeds, self.runs = world, seeds, Counter(seeds).total()
        self._base = base = next(iter(seeds))
        empty = SimulatedStudy(
            dict.fromkeys(seeds, world.scenario.baseline), world.people, base, []
        )
        sides = [(base, cell) if reverse else (cell, base) for cell in claims]
        declared = [
            Claim(cell=ours, against=theirs, metric="fpd", dataset="test") for ours, theirs in sides
        ]
        self.summary = empty.summary().model_copy(update={"claims": declared, "looks": list(looks)})
        runs = (
            FinalRuns(
                name,
                cell,
                RAW,
                cell,
                {s: world.run(cell, s)[name] for s in range(count)},
                cell,
                REFERENCE if cell.startswith(FIXED) else "final",
            )
            for name in world.people
            for cell, count in seeds.items()
        )
        self.finals = {each.key: each for each in runs}

    @cached_property
    def floors(self) -> dict[tuple[str, str], list[str]]:
        rows = [
            {"cell": runs.cell, "config": runs.config, "trial": f"{runs.cell} {seed}", "seed": seed}
            | {"role": runs.role, "status": "finished", "dataset": runs.dataset, "postprocess": RAW}
            | {"baseline": self._base, "tmr_floor": 0.9}
            | {name: found.measures[name] for name in self.summary.objectives}
            for runs in self.finals.values()
            for seed, found in runs.by_seed.items()
        ]
        results = results_table(rows, [{}] * len(rows))
        return check_floors(self.summary, results, self.finals)[1]

    def declared(self) -> pd.DataFrame:
        return pd.DataFrame(declared_comparisons(self.summary, self.finals, {}, self.floors))

    def exploratory(self) -> pd.DataFrame:
        return pd.DataFrame(exploratory_comparisons(self.summary, self.finals, {}, self.floors))

    def true_difference(self, cell: str) -> float:
        """Of the signed FPD that was tested: on endless identities and seeds, in the same order."""
        scenario = self._world.scenario
        runs, other = (self.finals["test", name, RAW] for name in (cell, self._base))
        weights = SignedGini(contrast_of(runs, other, self.finals, {}), "fpd").weights

        def shares(name: str) -> float:
            levels = self._world.method_of(name).trained(np.random.default_rng(0), 1000)
            band = band_of(scenario.fmr)
            rates = sum(true_rates(levels, fmr, scenario.people.weights)[0] for fmr in band)
            return float(np.mean(rates @ weights / np.sum(rates, axis=1)))

        return shares(cell) - shares(self._base)
