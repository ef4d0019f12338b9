"""Replays search strategies on recorded curves, through the product's own schedule and sampler.

    python -m benchmarks.search.replay [--seeds 20] [--only NAME]...

A proposal gets the curves of the pool's nearest member with the same sampling. A search is scored
by the hypervolume of its fully trained trials above the floor, as a share of the whole pool's.
"""

import argparse
import tempfile
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from typing import Any

import moocore
import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from analysis.results.columns import VALIDATION
from benchmarks.search.record import CURVES, POOL
from orchestrator.planning.planner import Planner
from orchestrator.planning.search import propose
from orchestrator.store.files import Files
from orchestrator.store.records import Proposal, Records
from orchestrator.store.trial_folder import EpochRecord, checkpoint_name
from testbed.studies import study_of
from trainers.recipe import MODEL

STUDY = yaml.safe_load(POOL.read_text())
EPOCHS = STUDY["trial"]["epochs"]
RANGES = ("optimizer.lr", "head.scale", "pair_loss.weight")
RANDOM_TRIALS = 30
STRATEGIES: dict[str, dict[str, Any]] = {
    "random": {"sampler": "random"},
    "tpe": {"sampler": "tpe"},
    "gp": {"sampler": "gp"},
    "tpe, early_stop: true": {"sampler": "tpe", "early_stop": True},
    "gp, early_stop: true": {"sampler": "gp", "early_stop": True},
    "rung 0.25, keep 0.33": {"early_stop": {"rungs": [0.25], "keep": 0.33}},
    "rung 0.25, keep 0.15": {"early_stop": {"rungs": [0.25], "keep": 0.15}},
    "rung 0.33, keep 0.2": {"early_stop": {"rungs": [0.33], "keep": 0.2}},
    "rung 0.45, keep 0.33": {"early_stop": {"rungs": [0.45], "keep": 0.33}},
    "0.25 and 0.45, keep 0.33": {"early_stop": {"rungs": [0.25, 0.45], "keep": 0.33}},
    "0.11 and 0.33, keep 0.33": {"early_stop": {"rungs": [0.11, 0.33], "keep": 0.33}},
}


class Pool:
    def __init__(self) -> None:
        self.curves = pd.read_csv(CURVES)
        self._places = np.log(self.curves[list(RANGES)].to_numpy())
        self._floor = 0.9 * self.curves[f"tmr_{EPOCHS}"].max()

    def nearest(self, values: Mapping[str, Any]) -> int:
        gaps = (self._places - np.log([values[key] for key in RANGES])) / np.ptp(self._places, 0)
        other = self.curves["pair_loss.sampling"] != values["pair_loss.sampling"]
        return int((np.square(gaps).sum(1) + 100 * other.to_numpy()).argmin())

    def hypervolume(self, members: list[int] | None = None) -> float:
        points = self.curves[[f"tmr_{EPOCHS}", f"fpd_{EPOCHS}"]].to_numpy()
        chosen = points if members is None else points[members]
        return moocore.hypervolume(chosen, ref=[self._floor, 1], maximise=[True, False])


def replay(search: dict[str, Any], seed: int) -> NDArray[np.float64]:
    """The share of the pool's hypervolume after each epoch spent, up to random search's budget."""
    pool, budget = Pool(), RANDOM_TRIALS * EPOCHS
    # With early stopping the epochs pay for more trials, so there the epochs end the search.
    trials = budget if search.get("early_stop") else RANDOM_TRIALS
    study_keys = STUDY | {
        "data": {"train": "synthetic", "validation": 0.3},
        # Outside the space, so that no search starts from a point that is known to be good.
        "trial": STUDY["trial"]
        | {
            "head": "arcface",
            "head.scale": 99,
            "optimizer.lr": 2,
            "pair_loss.weight": 9,
            "pair_loss.sampling": "semi_hard",
        },
        "search": {"space": STUDY["search"]["space"], "trials": trials, "seed": 1 + seed, **search},
    }
    shares, finished = [0.0], []
    with tempfile.TemporaryDirectory() as scratch:
        study = study_of(study_keys | {"output": scratch})
        records = Records(Files(study.output))
        planner, validation = Planner(study, records), study.data.evaluation[VALIDATION].id
        while len(shares) <= budget:
            plan = planner.plan()
            if not (ready := plan.ready()):
                entry = plan.cells[study.name]
                recipe = entry.cell.recipe(values := propose(plan, entry), study.search.seed)
                records.add_proposal(Proposal(entry.cell.key, values, recipe.id))
                continue
            trial = ready[0]
            member, goal = pool.nearest(trial.values), trial.goal
            folder = records.folder(trial.recipe.id)
            name = MODEL if goal == EPOCHS else checkpoint_name(goal)
            folder.write_weights(name, b"", [EpochRecord({}, {}, 0, 0, "")] * goal)
            measures = {m: float(pool.curves[f"{m}_{goal}"][member]) for m in ("tmr", "fpd")}
            folder.write_measures(goal, validation, VALIDATION, dict(measures))
            records.refresh(trial.recipe.id)
            shares += shares[-1:] * (goal - len(trial.state.epochs))
            if goal == EPOCHS:
                finished.append(member)
                shares[-1] = pool.hypervolume(finished) / pool.hypervolume()
    return np.array(shares[: budget + 1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=STRATEGIES)
    parser.add_argument("--processes", type=int, help="Default: one for each core.")
    options = parser.parse_args()
    curves = Pool().curves
    print(f"{len(curves)} configurations. Rank correlation of each epoch with the last:")
    for metric in ("tmr", "fpd"):
        ranks = curves.filter(regex=f"^{metric}_").corr("spearman")[f"{metric}_{EPOCHS}"]
        print(f"  {metric}", *(f"{value:5.2f}" for value in ranks))

    seeds = range(options.first_seed, options.first_seed + options.seeds)
    budget = RANDOM_TRIALS * EPOCHS
    marks = (budget // 3, 2 * budget // 3, budget)
    print(
        f"\nShare of the pool's hypervolume (mean ± standard error over {len(seeds)} seeds) after"
    )
    print(f"{'':24}", *(f"{mark:>6} epochs" for mark in marks), f" epochs to random's at {budget}")
    with ProcessPoolExecutor(options.processes) as processes:
        for name in dict.fromkeys(["random", *(options.only or STRATEGIES)]):
            runs = np.stack(list(processes.map(replay, repeat(STRATEGIES[name]), seeds)))
            mean, error = runs.mean(0), runs.std(0, ddof=1) / np.sqrt(len(runs))
            if name == "random":
                target = mean[-1]
            reached = str((mean >= target).argmax()) if mean[-1] >= target else "never"
            cells = (f"{mean[mark]:7.2f} ±{error[mark]:.2f}" for mark in marks)
            print(f"{name:24}", *cells, f"{reached:>8}", flush=True)


if __name__ == "__main__":
    main()
