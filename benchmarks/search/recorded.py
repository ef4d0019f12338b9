"""The recorded runs: 36 real configurations on 15 seeds, as each group's errors at five FMRs."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from analysis.measures.band import band_measures
from analysis.measures.fairness import differentials, spreads
from analysis.measures.histograms import COSINES, Histograms
from analysis.measures.metrics import Measures, group_column
from analysis.uncertainty.assessment import Assessment
from analysis.uncertainty.resampling import DRAWS

GROUPS = ("Female", "Male")
# Falling, so that their thresholds rise.
FMRS = {1e-1: "1e-1", 3e-2: "3e-2", 1e-2: "1e-2", 3e-3: "3e-3", 1e-3: "1e-3"}
# Those whose whole band was recorded.
TARGETS = (1e-2, 1e-3)
SETTINGS = (
    *("optimizer.lr", "head.margin", "weighting", "pair_loss"),
    *("pair_loss.sampling", "pair_loss.weight", "pair_loss.k"),
)
CONFIGS, SEEDS, EPOCHS = range(36), range(15), 9
# Plain ArcFace, at its most accurate.
BASELINE = 24
TEST = "test"


def data_folder() -> Path:
    if not (folder := os.environ.get("FAIRSWEEP_TEST_DATA")):
        raise SystemExit("Set FAIRSWEEP_TEST_DATA to a folder with runs/runs.csv and faces/.")
    return Path(folder).resolve()


@cache
def _rows() -> dict[tuple[int, int, str], dict[str, Any]]:
    runs = pd.read_csv(data_folder() / "runs" / "runs.csv")
    rows = runs[runs["epoch"] == EPOCHS].to_dict("records")
    return {(row["config"], row["seed"], row["dataset"]): row for row in rows}


def settings_of(config: int) -> dict[str, Any]:
    """The keys that exist for it, as a study file gives them."""
    row = _rows()[config, 0, TEST]
    return {key: row[key] for key in SETTINGS if pd.notna(row[key])}


@cache
def assessment(config: int, seed: int, dataset: str, fmr: float) -> Assessment:
    """Histograms with an edge at each recorded threshold, and a bootstrap that never deviates.

    The file has no identities. Its runs all share theirs, so only the seeds' noise is in play.
    """
    row = _rows()[config, seed, dataset]
    impostors, mated = (
        np.array([row[f"{kind}/{group}"] for group in GROUPS]) for kind in ("impostors", "genuines")
    )
    false_matches, misses = (
        np.array([[row[f"{kind}/{group}@{name}"] for name in FMRS.values()] for group in GROUPS])
        for kind in ("false_matches", "false_non_matches")
    )
    histograms = Histograms(
        GROUPS,
        COSINES,
        -np.diff(false_matches, prepend=impostors[:, None], append=0),
        np.diff(misses, prepend=0, append=mated[:, None]),
    )
    edge = list(FMRS).index(fmr)
    rates = {"fmr": false_matches[:, edge] / impostors, "fnmr": misses[:, edge] / mated}
    uneven = differentials(*map(spreads, rates.values()))
    measures: Measures = {"tmr": float(1 - misses[:, edge].sum() / mated.sum())}
    measures |= {name: float(value) for name, value in uneven.items()}
    for kind, own in rates.items():
        measures |= {group_column(kind, group): float(own[i]) for i, group in enumerate(GROUPS)}
    deviations = dict.fromkeys(measures | band_measures(histograms, fmr), np.zeros(DRAWS))
    return Assessment(measures, {}, {}, deviations, histograms, fmr, True, 0)


def mean_over(seeds: list[int], metric: str, dataset: str, fmr: float) -> np.ndarray:
    """Each configuration's mean on these seeds."""
    values = [[assessment(c, s, dataset, fmr).values[metric] for s in seeds] for c in CONFIGS]
    return np.array(values, float).mean(axis=1)
