"""What share of the possible gain in FPD a search and its pick get, among real models.

    FAIRSWEEP_TEST_DATA=... python -m benchmarks.search.gain picks|samplers MODELS [--draws 15]

The first run trains 36 small models, and keeps their results in the folder MODELS. `picks`
compares rules for picking among the same trials, and `samplers` runs whole searches.

The possible gain is the baseline's test FPD, less the lowest of any configuration whose test TMR is
above the floor. One pool has only those configurations. In the other, a pick can in truth be below
the floor: `share` then counts it for no more than the possible gain, and `strict` for nothing.
"""

import argparse
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.measures.fairness import Array
from analysis.measures.metrics import BAND, Measures
from analysis.protocols.all_pairs import AllPairs
from analysis.results.columns import RAW, VALIDATION
from analysis.uncertainty.assessment import Assessment
from analysis.verdicts.contrast import Contrast, column
from analysis.verdicts.final_runs import FinalRuns
from analysis.verdicts.harm import below_floor
from benchmarks.search import models, recorded
from benchmarks.search.recorded import BASELINE, CONFIGS, SEEDS, TEST, settings_of
from orchestrator.planning import ranking
from orchestrator.planning.planner import Planner
from orchestrator.planning.search import propose
from orchestrator.store.files import Files
from orchestrator.store.records import Proposal, Records
from orchestrator.store.trial_folder import EpochRecord
from search_spaces.study import Study
from testbed.studies import study_of
from trainers.recipe import MODEL

FLOOR, TRIALS, SETS_OF_TRIALS = 0.9, 20, 10
ABOVE = "above the floor"
# By pool, and by rule or sampler.
Outcomes = Iterator[tuple[str, str, dict[str, float]]]
# The ranges that the recorded configurations were drawn from.
SPACE = {
    "optimizer.lr": {"low": 0.02, "high": 0.3, "log": True},
    "head.margin": {"low": 0.1, "high": 0.35},
    "weighting": ["none", "group"],
    "pair_loss": ["none", "descon"],
    "pair_loss.sampling": ["all", "within_group", "hard", "semi_hard", "multi_similarity"],
    "pair_loss.weight": {"low": 0.1, "high": 3, "log": True},
    "pair_loss.k": {"low": 2, "high": 16},
}
# Whether a rule ranks by the steady estimates, and its allowance in standard errors.
RULES = {
    "lowest FPD at the operating point": (False, 0.0),
    **{f"steady, allowance {errors:g}": (True, errors) for errors in (0, 0.25, 0.5, 1, 2)},
}


@dataclass(frozen=True)
class Draw:
    """What a search sees of each configuration, and the truth about it."""

    validation: Sequence[Assessment]
    steady: Sequence[Measures]
    """What the search ranks by."""
    fpd: Array
    tmr: Array

    @property
    def pools(self) -> dict[str, list[int]]:
        above = np.flatnonzero(self.tmr >= FLOOR * self.tmr[BASELINE])
        return {ABOVE: above.tolist(), "all": list(CONFIGS)}

    def outcome(self, pick: int, among: Sequence[int]) -> dict[str, float]:
        above = self.pools[ABOVE]
        best = min(self.fpd[config] for config in (BASELINE, *among) if config in above)
        gain = self.fpd[BASELINE] - max(best, self.fpd[pick])
        return {
            "share": gain,
            "strict": gain * (pick in above),
            "possible": self.fpd[BASELINE] - best,
            "TMR over the baseline's": self.tmr[pick] / self.tmr[BASELINE],
            "below the floor": float(pick not in above),
        }


def default_size(folder: Path, fmr: float, count: int) -> Iterator[Draw]:
    """Random thirds of the held-out identities, and so a tenth of all, with the real bootstrap."""
    sets = models.study_for(BASELINE).data.evaluation
    labels, test_labels = (sets[name].images.labels for name in (VALIDATION, TEST))
    embeddings = (models.embeddings_of(config, folder)[TEST] for config in CONFIGS)
    truth = [AllPairs().score(own, test_labels, fmr).measure() for own in embeddings]
    fpd, tmr = (np.array([own[name] for own in truth], float) for name in ("fpd", "tmr"))
    for index in range(count):
        random = np.random.default_rng(index)
        groups = (np.flatnonzero(labels.identity_groups == g) for g in range(len(recorded.GROUPS)))
        people = np.concatenate([random.permutation(own)[: len(own) // 3] for own in groups])
        rows = np.flatnonzero(np.isin(labels.identity, people))
        seen = [models.assessed(c, folder, labels, rows, fmr) for c in CONFIGS]
        yield Draw(seen, [own.result_columns() for own in seen], fpd, tmr)


def recorded_seeds(folder: Path, fmr: float, count: int) -> Iterator[Draw]:
    """One seed's counts on validation, against the other seeds' on the test set.

    The counts have no bootstrap. Each borrows that of the same configuration as it was trained
    again, on the same identities. They give no Gaussian tail either, so the band alone ranks them.
    """
    labels = models.study_for(BASELINE).data.evaluation[VALIDATION].images.labels
    rows = np.arange(len(labels.identity))
    borrowed = [models.assessed(c, folder, labels, rows, fmr).deviations for c in CONFIGS]
    for seed in SEEDS[:count]:
        others = [other for other in SEEDS if other != seed]
        seen = [
            replace(recorded.assessment(config, seed, VALIDATION, fmr), deviations=borrowed[config])
            for config in CONFIGS
        ]
        truth = (recorded.mean_over(others, name, TEST, fmr) for name in ("fpd", "tmr"))
        yield Draw(seen, [own.values for own in seen], *truth)


def new_study(search: Mapping[str, Any], output: str = "unused") -> Study:
    data = {"train": {"format": "synthetic", "identities": 48}, "validation": 0.3}
    # A margin outside the space, so that every search starts at another point.
    trial = {
        "backbone": "tiny",
        "image_size": 16,
        "epochs": 1,
        "batch_size": 32,
        "head.margin": 0.5,
    }
    return study_of(
        {"data": data, "trial": trial, "fmr": 0.1, "tmr_floor": FLOOR, "output": output}
        | {"variants": {"base": settings_of(BASELINE), "searched": {}}, "baseline": "base"}
        | {"search": {"space": SPACE, "trials": TRIALS, **search}}
    )


def picks(draw: Draw, index: int) -> Outcomes:
    """Each rule's pick, from random halves of the pool."""
    study, random = new_study({}), np.random.default_rng(index)
    runs = [FinalRuns(VALIDATION, "", RAW, "", {0: own}) for own in draw.validation]

    @cache
    def noise(one: int, other: int) -> float:
        found = Contrast([runs[one]], [runs[other]]).difference(column(f"{BAND}fpd"))
        return float(np.nan_to_num(found.bootstrap_variance) ** 0.5)

    @cache
    def harms(one: int) -> bool:
        return bool(below_floor(Contrast([runs[one]], [runs[BASELINE]]), FLOOR))

    def pick(among: Sequence[int], is_steady: bool, allowance: float) -> int:
        seen = draw.steady if is_steady else [own.measures for own in draw.validation]
        chosen = ranking.to_confirm(
            study,
            [seen[config] for config in among],
            seen[BASELINE],
            lambda one, other: allowance / ranking.ALLOWANCE * noise(among[one], among[other]),
            lambda one: is_steady and harms(among[one]),
        )
        return among[chosen[0]]

    for pool, members in [*draw.pools.items()] * SETS_OF_TRIALS:
        among = random.choice(members, len(members) // 2, replace=False).tolist()
        for name, rule in RULES.items():
            yield pool, name, draw.outcome(pick(among, *rule), among)


def nearest(settings: Mapping[str, Any], pool: Sequence[int]) -> int:
    """The configuration that stands in for a proposal. Its components count most."""

    def distance(config: int) -> float:
        total = 0.0
        for key, theirs in settings_of(config).items():
            ours, span = settings.get(key) or "none", SPACE[key]
            if isinstance(span, dict) and ours != "none":
                total += (np.log(ours / theirs) / np.log(span["high"] / span["low"])) ** 2
            elif ours != theirs:
                total += 100 if key in ("pair_loss", "weighting") else 10
        return total

    return min(pool, key=distance)


def search(draw: Draw, pool: Sequence[int], sampler: str, seed: int) -> int:
    """The configuration that the planner picks after a search, one trial at a time."""
    with tempfile.TemporaryDirectory() as scratch:
        study = new_study({"sampler": sampler, "seed": 1000 + seed}, scratch)
        records = Records(Files(study.output))
        planner, scoring = Planner(study, records), study.data.evaluation[VALIDATION].id
        while not (entry := (plan := planner.plan()).cells["searched"]).finals:
            if not (ready := [trial for trial in plan.ready() if trial.role == "search"]):
                recipe = entry.cell.recipe(values := propose(plan, entry), study.search.seed)
                records.add_proposal(Proposal(entry.cell.key, values, recipe.id))
                continue
            recipe = ready[0].recipe
            folder = records.folder(recipe.id)
            config = nearest(recipe.settings, pool)
            folder.write_weights(MODEL, b"", [EpochRecord({}, {}, 0, 0, "")])
            folder.write_evidence(1, scoring, draw.validation[config].to_bytes())
            folder.write_measures(1, scoring, VALIDATION, draw.steady[config])
            records.refresh(recipe.id)
    return nearest(entry.finals[0].recipe.settings, pool)


def samplers(draw: Draw, index: int) -> Outcomes:
    pool = draw.pools[ABOVE]
    for name in ("random", "tpe", "gp"):
        yield ABOVE, name, draw.outcome(search(draw, pool, name, index), pool)


def summary(outcomes: pd.DataFrame) -> pd.DataFrame:
    """By rule or sampler. The standard error is over the draws."""
    draws = outcomes.groupby(["pool", "name", "draw"], sort=False).mean()
    by_name = draws.groupby(["pool", "name"], sort=False)
    table = by_name.mean()
    table.insert(1, "standard error", by_name["share"].sem())
    shares = ["share", "standard error", "strict"]
    table[shares] = table[shares].div(table["possible"], axis=0)
    return table


PARTS = {part.__name__: part for part in (picks, samplers)}
SOURCES = {source.__name__: source for source in (default_size, recorded_seeds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("models", type=Path)
    parser.add_argument("--draws", type=int, default=15)
    parser.add_argument("--fmr", type=float, default=1e-3, choices=recorded.TARGETS)
    parser.add_argument("--only", action="append", choices=SOURCES)
    options = parser.parse_args()
    for source in options.only or SOURCES:
        rows = [
            {"pool": pool, "name": name, "draw": index} | outcome
            for index, draw in enumerate(
                SOURCES[source](options.models, options.fmr, options.draws)
            )
            for pool, name, outcome in PARTS[options.part](draw, index)
        ]
        print(f"{source}, at FMR {options.fmr:g}")
        print(summary(pd.DataFrame(rows)).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
