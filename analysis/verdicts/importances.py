"""How much each searched setting mattered, where a search had the trials to tell."""

import numpy as np
import pandas as pd

from analysis.measures.fairness import Array
from analysis.results.columns import RAW, VALIDATION
from analysis.results.study_summary import StudySummary

MIN_TRIALS, MIN_TRIALS_PER_SETTING = 20, 5
_COLUMNS = ("cell", "metric", "setting", "importance", "trials", "explained")
_FOLDS, _TREES, _SHUFFLES = 5, 40, 5


def importances_table(study: StudySummary, results: pd.DataFrame) -> pd.DataFrame:
    searched = results[
        (results["role"] == "search")
        & (results["status"] == "finished")
        & (results["dataset"] == VALIDATION)
        & (results["postprocess"] == RAW)
    ]
    rows = []
    for cell, all_trials in searched.groupby("cell", sort=False):
        for metric in study.objectives:
            trials = all_trials.dropna(subset=metric)
            keys = [key for key in study.cells[cell].searched if key in trials]
            keys = [key for key in keys if trials[key].nunique(dropna=False) > 1]
            enough = max(MIN_TRIALS, MIN_TRIALS_PER_SETTING * len(keys))
            if keys and len(trials) >= enough and trials[metric].nunique() > 1:
                # Trees need only the order. A key that a trial lacks sorts below every value.
                features = np.column_stack(
                    [pd.factorize(trials[key], sort=True)[0] for key in keys]
                )
                shares, explained = _shuffling_losses(features, trials[metric].to_numpy(float))
                rows += [
                    (cell, metric, key, share, len(trials), explained)
                    for key, share in zip(keys, shares, strict=True)
                ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _shuffling_losses(features: Array, target: Array) -> tuple[Array, float]:
    """Each feature's share of what shuffling costs a forest on held-out trials, and its R²."""
    from sklearn.ensemble import RandomForestRegressor

    random = np.random.default_rng(0)
    count, width = features.shape
    # The trials as they are, and then with each feature shuffled in turn.
    versions = np.tile(features, (1 + width, _SHUFFLES, 1, 1))
    for index in range(width):
        versions[1 + index, ..., index] = random.permuted(versions[0, ..., index], axis=1)
    predicted = np.empty(versions.shape[:-1])
    for held_out in np.array_split(random.permutation(count), _FOLDS):
        forest = RandomForestRegressor(_TREES, min_samples_leaf=2, random_state=0)
        forest.fit(np.delete(features, held_out, axis=0), np.delete(target, held_out))
        guesses = forest.predict(versions[:, :, held_out].reshape(-1, width))
        predicted[:, :, held_out] = guesses.reshape(1 + width, _SHUFFLES, -1)
    errors = ((predicted - target) ** 2).mean(axis=(1, 2))
    losses = (errors[1:] - errors[0]).clip(min=0)
    shares = losses / losses.sum() if losses.any() else np.full(width, np.nan)
    return shares, max(0, float(1 - errors[0] / target.var()))
