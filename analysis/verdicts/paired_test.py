"""The difference between two methods, allowing for both the seeds and the identities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from analysis.measures.fairness import Array
from analysis.measures.metrics import Metric

BETTER, WORSE, UNDECIDED = "better", "worse", "not distinguishable"
# With one seed, or a measure that is undefined, there is no test to pass or fail.
UNTESTED = "no verdict"
_FALSE_VERDICTS = 0.05
_POWER = 0.8
_MIN_DRAWS = 100
# Beyond this many times the usual variance, a method has a run that went wrong.
_UNSTEADY = 30


@dataclass(frozen=True)
class Difference:
    """A method's mean difference from its baseline, with the interval and the verdict."""

    difference: float
    low: float
    high: float
    # The true difference that would get a verdict 80% of the time. NaN with one seed.
    detectable: float
    verdict: str


def paired_difference(
    by_seed: Array, replicates: Array, metric: Metric, comparisons: int, peers: Array | None = None
) -> Difference:
    """From each seed's difference, and the same as [seed, draw] on other identities.

    The interval is one of `comparisons` that all hold together 95% of the time (Bonferroni). One
    seed gives an interval for that pair of models, but no verdict on the methods. `peers` are the
    values [method, seed] of these two methods, and then of others trained like them.
    """
    seeds = len(by_seed)
    # Rounded, or equal means would differ by dust such as 3e-17.
    mean = round(float(by_seed.mean()), 14) if seeds else np.nan
    replicates = replicates[:, np.isfinite(replicates).all(axis=0)]
    if np.isnan(mean) or replicates.shape[1] < _MIN_DRAWS:
        return Difference(mean, np.nan, np.nan, np.nan, UNTESTED)
    level = 1 - _FALSE_VERDICTS / (2 * comparisons)
    of_these_models = float(replicates.mean(axis=0).var())
    reach, detectable, verdict = float(ndtri(level) * np.sqrt(of_these_models)), np.nan, UNTESTED
    if seeds > 1:
        # The spread over seeds already holds what identities do to each seed alone. What they do
        # to all seeds alike is the covariance between seeds.
        of_seeds, freedom = _seed_variance(by_seed, peers)
        of_identities = max(0, float(np.cov(replicates)[np.triu_indices(seeds, 1)].mean()))

        def combined(*levels: float) -> float:
            """Each part with its own quantile, which holds however few the seeds."""
            z, t = ndtri(levels).sum(), stdtrit(freedom, levels).sum()
            both = z**2 * of_identities + t**2 * of_seeds / seeds
            return float(np.sqrt(max(both, z**2 * of_these_models)))

        reach, detectable = combined(level), combined(level, _POWER)
        verdict = UNDECIDED
        if abs(mean) > reach:
            verdict = BETTER if (mean > 0) == metric.higher_is_better else WORSE
    most = metric.bounds[1] - metric.bounds[0]
    return Difference(mean, max(-most, mean - reach), min(most, mean + reach), detectable, verdict)


def _seed_variance(by_seed: Array, peers: Array | None) -> tuple[float, float]:
    """The variance of the paired difference over seeds, and its degrees of freedom.

    Pool the seed variance over the cells with the same baseline, to gain degrees of freedom, and
    use the larger of that and this pair's own. Fewer degrees are gained when the cells' variances
    differ.
    """
    own, freedom = float(by_seed.var(ddof=1)), len(by_seed) - 1
    if peers is None:
        return own, freedom
    peers = peers[np.isfinite(peers).all(axis=1)]
    alone = peers.var(axis=1, ddof=1)
    peers = np.concatenate([peers[:2], peers[2:][alone[2:] <= _UNSTEADY * np.median(alone)]])
    if len(peers) < 3:
        return own, freedom
    variances = (peers - peers.mean(axis=0)).var(axis=1, ddof=1)
    if not variances.any():
        return own, freedom
    pooled = 2 * variances.sum() / (len(peers) - 1)
    # Each method's own part, without what the others add through the seeds' mean (Grubbs).
    parts = (variances - pooled / (2 * len(peers))).clip(min=0)
    alike = parts.sum() ** 2 / (parts**2).sum() * (1 - 1 / len(peers))
    return max(own, float(pooled)), freedom * max(1, float(alike))


def mean_interval(
    values: Array, intervals: Array, bounds: tuple[float, float]
) -> tuple[float, float]:
    """A 95% interval for a method, from each seed's value and its interval as [seed, end]."""
    seeds, mean = len(values), values.mean()
    of_seeds = stdtrit(seeds - 1, 0.975) ** 2 * values.var(ddof=1) / seeds if seeds > 1 else 0
    below, above = np.sqrt((intervals.mean(axis=0) - mean) ** 2 + of_seeds)
    return float(np.maximum(bounds[0], mean - below)), float(np.minimum(bounds[1], mean + above))
