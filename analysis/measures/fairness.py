"""The fairness measures: how unevenly errors fall on groups.

Rates are arrays [..., group], and an undefined value is NaN. A measure is built from `SPREADS`, and
must rise or fall steadily with each of them, since its interval is made from theirs.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
# WERM's authors add this to each rate, so that a group without errors leaves it defined.
_WERM_OFFSET = 1e-5


def _quotient(top: Array, bottom: Array) -> Array:
    return top / np.where(bottom > 0, bottom, np.nan)


def gini(rates: Array) -> Array:
    """The Gini coefficient, scaled to [0, 1] as in ISO/IEC 19795-10. NaN without errors."""
    count = rates.shape[-1]
    gaps = np.diff(np.sort(rates, axis=-1), axis=-1)
    # The k-th gap between sorted rates lies between k x (count - k) pairs of groups.
    below = np.arange(1, count)
    return _quotient(gaps @ (below * (count - below)), (count - 1) * rates.sum(axis=-1))


def max_over_geomean(rates: Array) -> Array:
    """The highest rate over the rates' geometric mean, as in NIST IR 8429. NaN if a rate is zero.

    Any number put in for a zero would decide the result, so none is.
    """
    # As a mean of ratios, which is exactly 1 for equal rates.
    return np.exp(np.log(_quotient(rates.max(axis=-1, keepdims=True), rates)).mean(axis=-1))


def _over_geometric_mean(rates: Array) -> Array:
    return rates.max(axis=-1) / np.exp(np.log(rates + _WERM_OFFSET).mean(axis=-1))


# Each grows as one kind of rate becomes more uneven.
SPREADS: dict[str, Callable[[Array], Array]] = {
    "gini": gini,
    "max": lambda rates: rates.max(axis=-1),
    "range": lambda rates: np.ptp(rates, axis=-1),
    "ratio": lambda rates: _quotient(rates.max(axis=-1), rates.min(axis=-1)),
    "max_geomean": max_over_geomean,
    "over_mean": _over_geometric_mean,
}
Spreads = Mapping[str, Array]


def spreads(rates: Array) -> Spreads:
    """Each of SPREADS for one kind of rate. NaN with fewer than two groups."""
    if rates.shape[-1] < 2:
        return dict.fromkeys(SPREADS, np.full(rates.shape[:-1], np.nan))
    return {name: spread(rates) for name, spread in SPREADS.items()}


def differentials(fmr: Spreads, fnmr: Spreads) -> dict[str, Array]:
    """The fairness measures by result column, from the spreads of FMR and of FNMR."""
    return {
        "fpd": fmr["gini"],
        "fnd": fnmr["gini"],
        "fmr_max_geomean": fmr["max_geomean"],
        "fnmr_max_geomean": fnmr["max_geomean"],
        "garbe": (fmr["gini"] + fnmr["gini"]) / 2,
        "fdr": 1 - (fmr["range"] + fnmr["range"]) / 2,
        "inequity": np.sqrt(fmr["ratio"] * fnmr["ratio"]),
        "werm": np.sqrt(fmr["over_mean"] * fnmr["over_mean"]),
        "worst_fmr": fmr["max"],
        "worst_fnmr": fnmr["max"],
    }


def accuracy_differentials(accuracies: Array) -> dict[str, Array]:
    """The population standard deviation, and the skewed error ratio."""
    if accuracies.shape[-1] < 2:
        return {}
    return {"accuracy_std": accuracies.std(axis=-1), "ser": SPREADS["ratio"](1 - accuracies)}
