"""Each group's score distributions, and the error rates that they give at any threshold."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BINS = 4096
ScoreRange = tuple[float, float]
COSINES: ScoreRange = (-1.0, 1.0)


def count_bins(scores: NDArray[np.floating], score_range: ScoreRange) -> NDArray[np.int64]:
    """Scores beyond the range count in its outer bins."""
    low, high = score_range
    bins = ((scores - low) * (BINS / (high - low))).clip(0, BINS - 1).astype(np.intp)
    return np.bincount(bins.ravel(), minlength=BINS)


@dataclass(frozen=True)
class Histograms:
    """Impostor and mated scores in equal bins, for curves and for rates at other thresholds."""

    groups: tuple[str, ...]
    score_range: ScoreRange
    # Counts as [group, bin].
    impostor: NDArray[np.int64]
    mated: NDArray[np.int64]

    @property
    def edges(self) -> NDArray[np.float64]:
        return np.linspace(*self.score_range, BINS + 1)

    def errors(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """False matches and false non-matches as [group, edge], with the threshold at each edge."""
        impostor, mated = (
            np.pad(counts.cumsum(axis=1), ((0, 0), (1, 0)))
            for counts in (self.impostor, self.mated)
        )
        return impostor[:, -1:] - impostor, mated

    def pooled_rates(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """FMR and FNMR at each edge."""
        false_matches, misses = (errors.sum(axis=0) for errors in self.errors())
        return false_matches / false_matches[0], misses / misses[-1]
