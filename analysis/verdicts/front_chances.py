"""How stable a front is under resampling, and its hypervolume."""

import moocore
import numpy as np
import pandas as pd

from analysis.fronts.front import Front, non_dominated
from analysis.measures.fairness import Array
from analysis.measures.metrics import METRICS
from analysis.results.columns import without_search_seeds
from analysis.uncertainty.resampling import DRAWS
from analysis.verdicts.final_runs import Evidence


def front_chances(
    front: Front, results: pd.DataFrame, evidence: Evidence
) -> dict[tuple[str, str], float]:
    """By configuration and post-processing, the share of resamples in which it is on the front.

    Identities are bootstrapped, and seed noise is added. A search trial has one seed, so that noise
    is pooled from the final runs. `front` must be on the data set that chose it.
    """
    columns = list(dict.fromkeys([*front.objectives, "tmr"]))
    points = front.points[front.points["role"] != "reference"]
    floors = points.fillna({"min_tmr": 0}).groupby(["config", "postprocess"])["min_tmr"].min()
    rows = results[(results["dataset"] == front.dataset) & (results["status"] == "finished")]
    rows = without_search_seeds(rows)
    runs = rows.drop_duplicates(["trial", "postprocess"]).groupby(["config", "postprocess"])
    between_seeds = np.sqrt(runs[columns].var().mean().fillna(0).to_numpy(float))

    keys, drawn = [], []
    for (config, postprocess), trials in runs["trial"]:
        if (config, postprocess) not in floors.index:
            continue
        seeds = [evidence.of(trial, front.dataset, postprocess) for trial in trials]
        if not all(seeds):
            continue
        values = np.array([[s.measures.get(c) for c in columns] for s in seeds if s], float)
        replicates = np.array([[s.replicates(c) for c in columns] for s in seeds if s]).mean(axis=0)
        # Post-processings of one configuration share its seeds' luck.
        luck = np.random.default_rng(list(config.encode())).standard_normal(replicates.shape)
        luck *= between_seeds[:, None] / np.sqrt(len(seeds))
        keys.append((config, postprocess))
        drawn.append(values.mean(axis=0)[:, None] + _centred(replicates) + luck)
    if not keys:
        return {}
    worlds = np.array(drawn).transpose(2, 0, 1)
    # A floor is a share of some run's TMR, so it moves with what all runs have in common.
    tmr = worlds[..., columns.index("tmr")]
    floor = floors[keys].to_numpy(float) * (tmr.mean(axis=1) / max(tmr.mean(), 1e-12))[:, None]
    worlds = np.where((tmr < floor)[..., None], np.nan, worlds[..., : len(front.objectives)])
    counts = sum(non_dominated(world, list(front.objectives.values())) for world in worlds)
    return dict(zip(keys, (np.asarray(counts) / (2 * DRAWS)).tolist(), strict=True))


def _centred(replicates: Array) -> Array:
    """Without the upward bias that noise gives a differential. An undefined draw adds nothing."""
    masked = np.ma.masked_invalid(replicates)
    return (masked - masked.mean(axis=1, keepdims=True)).filled(0)


def hypervolume(front: Front) -> float | None:
    """The share of the unit box that the members dominate. An unbounded ratio x counts as 1 / x."""
    members = front.members[list(front.objectives)].dropna()
    if members.empty:
        return None
    gains = []
    for name, higher in front.objectives.items():
        values = members[name].to_numpy(float)
        is_ratio = np.isinf(METRICS[name].bounds[1])
        gains.append(1 / values.clip(min=1) if is_ratio else values if higher else 1 - values)
    # moocore wants at least two columns.
    box = np.column_stack([*gains, np.ones(len(members))])
    return float(moocore.hypervolume(box, ref=np.zeros(box.shape[1]), maximise=True))
