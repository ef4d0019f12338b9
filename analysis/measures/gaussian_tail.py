"""FPD as it would be if each group's impostor scores were Gaussian.

A mean and a standard deviation rest on all of a group's impostor pairs, and an FMR on the few in
the tail. So this varies less between sets of people, but misses a tail of another shape. The search
ranks by its mean with the band's FPD. No verdict uses it.
"""

import numpy as np

from analysis.measures.fairness import spreads
from analysis.measures.histograms import Histograms


def gaussian_fpd(histograms: Histograms, fmr: float) -> float | None:
    """None with fewer than two groups that have impostor pairs."""
    # These are slow to import, which one system's audit should not cost.
    from scipy.optimize import brentq
    from scipy.special import ndtr

    counts, edges = histograms.impostor[histograms.impostor.any(axis=1)], histograms.edges
    if len(counts) < 2:
        return None
    pairs, centres = counts.sum(axis=1), (edges[1:] + edges[:-1]) / 2
    means = counts @ centres / pairs
    variances = (counts * (centres - means[:, None]) ** 2).sum(axis=1) / pairs
    # A collapsed model has all its scores in one bin.
    deviations = np.maximum(np.sqrt(variances), edges[1] - edges[0])
    threshold = brentq(
        lambda at: np.average(ndtr((means - at) / deviations), weights=pairs) - fmr,
        (means - 10 * deviations).min(),
        (means + 10 * deviations).max(),
    )
    return float(spreads(ndtr((means - threshold) / deviations))["gini"])
