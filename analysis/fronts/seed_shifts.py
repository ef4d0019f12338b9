"""Sets a configuration against its baseline on the seeds that both have.

A seed's luck moves all methods alike, often by more than they differ. So where adaptive seeds or a
failed run leave two of them with unequal seeds, their plain means cannot be compared.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from analysis.measures.metrics import METRICS
from analysis.results.columns import CANDIDATE, CONFIGURATION

_KEY = ["cell", *CONFIGURATION]
# By cell, configuration and post-processing, what to add to the mean of each objective.
Shifts = Mapping[tuple[str, str, str], Mapping[str, float]]


def seed_shifts(rows: pd.DataFrame, goals: list[str]) -> Shifts:
    """What moves each mean to its baseline's mean plus their paired difference.

    `rows` are the finished runs on one data set. Those with their baseline's seeds get no entry.
    """
    trained = rows[rows["role"].isin(["final", CANDIDATE]) & rows["baseline"].notna()]
    if "seed" not in trained or trained.empty:
        return {}
    trained = trained[[*_KEY, "role", "baseline", "seed", *goals]]
    configurations = trained.drop_duplicates([*_KEY, "seed"]).set_index("seed").groupby(_KEY)
    runs = {(str(key[0]), str(key[1]), str(key[2])): own for key, own in configurations}
    picks = {(key[0], key[2]): own for key, own in runs.items() if own["role"].iloc[0] == "final"}
    shifts = {}
    for key, ours in runs.items():
        theirs = picks.get((ours["baseline"].iloc[0], key[2]), ours)
        shared = ours.index.intersection(theirs.index)
        if 0 < len(shared) < max(len(ours), len(theirs)):
            shifts[key] = {name: _shift(name, ours[name], theirs[name], shared) for name in goals}
    return shifts


def _shift(name: str, ours: pd.Series, theirs: pd.Series, shared: pd.Index) -> float:
    place = theirs.mean() + (ours - theirs)[shared].mean()
    if name in METRICS:
        place = np.clip(place, *METRICS[name].bounds)
    return float(np.nan_to_num(place - ours.mean()))


def shifts_of(points: pd.DataFrame, shifts: Shifts, goals: Sequence[str]) -> pd.DataFrame:
    """A row for each point and a column for each objective, with 0 where nothing moves."""
    keys = zip(points["cell"], points["config"], points["postprocess"], strict=True)
    values = [[shifts.get(key, {}).get(name, 0.0) for name in goals] for key in keys]
    return pd.DataFrame(values, points.index, list(goals), float)
