"""How much each searched setting mattered, where a search had the trials to tell."""

import numpy as np
import pandas as pd

from analysis.measures.fairness import Array
from analysis.results.columns import RAW, VALIDATION
from analysis.results.study_summary import StudySummary

MIN_TRIALS, MIN_TRIALS_PER_SETTING = 20, 5
_COLUMNS = ("cell", "metric", "setting", "importance", "trials", "explained")
_FOLDS, _TREES = 5, 40
_SHUFFLING = {"scoring": "neg_mean_squared_error", "n_repeats": 3, "random_state": 0}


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
    """Each feature's share of a random forest's permutation importance, and the forest's R².

    Both are measured on held-out trials, by cross-validation.
    """
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.inspection import permutation_importance
    from sklearn.model_selection import KFold

    losses, predicted = np.zeros(features.shape[1]), np.empty(len(target))
    for fitted, held_out in KFold(_FOLDS, shuffle=True, random_state=0).split(features):
        forest = RandomForestRegressor(_TREES, min_samples_leaf=2, random_state=0)
        forest.fit(features[fitted], target[fitted])
        predicted[held_out] = forest.predict(features[held_out])
        losses += permutation_importance(
            forest, features[held_out], target[held_out], **_SHUFFLING
        ).importances_mean
    losses = losses.clip(min=0)
    shares = losses / losses.sum() if losses.any() else np.full(len(losses), np.nan)
    return shares, max(0, float(1 - np.mean((predicted - target) ** 2) / target.var()))
