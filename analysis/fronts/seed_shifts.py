"""Sets a configuration against its baseline on the seeds that both have.

A seed's luck moves all methods alike, often by more than they differ. So where adaptive seeds or a
failed run leave two of them with unequal seeds, their plain means cannot be compared.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.measures.metrics import METRICS
from analysis.results.columns import CANDIDATE, CONFIGURATION

# A configuration and a post-processing.
_Key = tuple[str, str]
# What to add to the mean of each objective.
Shifts = Mapping[_Key, Mapping[str, float]]


def seed_shifts(rows: pd.DataFrame, goals: list[str]) -> Shifts:
    """What moves each mean to its baseline's place plus their paired difference.

    `rows` are the finished runs on one data set. What does not move gets no entry.
    """
    trained = rows[rows["role"].isin(["final", CANDIDATE])]
    if "seed" not in trained:
        return {}
    picks = trained[trained["role"] == "final"].groupby("cell")["config"].first().to_dict()
    runs: dict[_Key, pd.DataFrame] = {}
    baselines: dict[_Key, _Key] = {}
    for (config, postprocess), own in trained.groupby(CONFIGURATION):
        key = str(config), str(postprocess)
        runs[key] = own.drop_duplicates("seed").set_index("seed", drop=False)[goals]
        baselines[key] = str(picks.get(own["baseline"].iloc[0], config)), key[1]

    def shift_of(key: _Key, children: Sequence[_Key] = ()) -> dict[str, float]:
        if (baseline := baselines[key]) not in runs or baseline in (key, *children):
            return {}
        # A baseline can have one of its own, and then moves too.
        ours, theirs, moved = runs[key], runs[baseline], shift_of(baseline, (key, *children))
        shared = ours.index.intersection(theirs.index)
        if shared.empty or (len(shared) == len(ours) == len(theirs) and not moved):
            return {}
        places = theirs.mean() + (ours - theirs).loc[shared].mean()
        return {name: _towards(places[name] + moved.get(name, 0), ours[name]) for name in goals}

    return {key: shift for key in runs if (shift := shift_of(key))}


def _towards(place: float, values: pd.Series) -> float:
    """From the values' mean to the place, as far as the measure's range allows."""
    if values.name in METRICS:
        place = np.clip(place, *METRICS[str(values.name)].bounds)
    return float(np.nan_to_num(place - values.mean()))


def shifts_of(points: pd.DataFrame, shifts: Shifts, goals: Sequence[str]) -> pd.DataFrame:
    """A row for each point and a column for each objective, with 0 where nothing moves."""
    keys = zip(points["config"].astype(str), points["postprocess"], strict=True)
    values = [[shifts.get(key, {}).get(name, 0.0) for name in goals] for key in keys]
    return pd.DataFrame(values, points.index, list(goals), float)
