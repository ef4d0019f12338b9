"""The baseline with noise added to its scores: how much fairer a merely worse model looks."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr

from analysis.measures.fairness import Array, differentials, spreads
from analysis.measures.histograms import Histograms
from analysis.measures.metrics import OTHER_FMRS
from analysis.uncertainty.assessment import Assessment
from analysis.verdicts.final_runs import FinalRuns

# The noise's standard deviation, over that of the impostor scores.
_STRENGTHS = (0.15, 0.3, 0.45, 0.6, 0.8, 1.0, 1.3, 1.7, 2.2)
_REPEATS = 200


def noise_curve(baseline: FinalRuns) -> pd.DataFrame:
    """A row for each strength of Gaussian noise, from none: the measures' means over seeds."""
    rows = [
        {"noise": strength, **measures_with_noise(assessment, strength)}
        for strength in _STRENGTHS
        for assessment in baseline.by_seed.values()
    ]
    noisy = pd.DataFrame(rows).groupby("noise", as_index=False).mean()
    clean = {column: baseline.values(column).mean() for column in noisy} | {"noise": 0.0}
    curve = pd.concat([pd.DataFrame([clean]), noisy], ignore_index=True)
    return curve.assign(baseline=baseline.cell)


def measures_with_noise(assessment: Assessment, strength: float) -> dict[str, float]:
    """Expected measures, from the histograms. Counts still vary, as they do for real models."""
    noisy = _Noisy(assessment.histograms, strength)
    threshold = noisy.threshold_for(assessment.fmr or 0)
    random = np.random.default_rng(0)
    fmr = noisy.drawn_rates(noisy.impostor, noisy.accepted(threshold), random)
    fnmr = noisy.drawn_rates(noisy.mated, 1 - noisy.accepted(threshold), random)
    found = {"tmr": noisy.tmr(threshold)}
    for name, values in differentials(spreads(fmr), spreads(fnmr)).items():
        defined = values[np.isfinite(values)]
        found[name] = float(defined.mean()) if len(defined) else np.nan
    for column in sorted(OTHER_FMRS.keys() & assessment.measures.keys()):
        found[column] = noisy.tmr(noisy.threshold_for(OTHER_FMRS[column]))
    return found


class _Noisy:
    """A model's score histograms, blurred by Gaussian noise."""

    def __init__(self, histograms: Histograms, strength: float) -> None:
        used = (histograms.impostor + histograms.mated).any(axis=0)
        self.impostor, self.mated = histograms.impostor[:, used], histograms.mated[:, used]
        self._scores = ((histograms.edges[1:] + histograms.edges[:-1]) / 2)[used]
        self._shares = self.impostor.sum(axis=0) / self.impostor.sum()
        variance = self._shares @ (self._scores - self._shares @ self._scores) ** 2
        self._deviation = max(1e-9, strength * float(np.sqrt(variance)))

    def accepted(self, threshold: float) -> Array:
        """The chance that a pair in each bin matches."""
        return ndtr((self._scores - threshold) / self._deviation)

    def tmr(self, threshold: float) -> float:
        return float(self.mated.sum(axis=0) @ self.accepted(threshold) / self.mated.sum())

    def threshold_for(self, fmr: float) -> float:
        low, high = self._scores[[0, -1]] + np.array([-8, 8]) * self._deviation
        for _ in range(20):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self._shares @ self.accepted(middle) > fmr else (low, middle)
            )
        return float(high)

    @staticmethod
    def drawn_rates(
        counts: NDArray[np.int64], chances: Array, random: np.random.Generator
    ) -> Array:
        """[repeat, group], from binomials with the mean and variance of each group's errors."""
        counts = counts[counts.any(axis=1)]
        mean = (counts @ chances).clip(min=1e-12)
        chance = (counts @ chances**2 / mean).clip(1e-9, 1)
        trials = np.ceil(mean / chance)
        errors = random.binomial(trials.astype(np.int64), mean / trials, (_REPEATS, len(counts)))
        return errors / counts.sum(axis=1)
