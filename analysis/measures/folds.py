"""Cross-validated verification accuracy, as insightface computes it."""

import numpy as np
from numpy.typing import NDArray

from analysis.measures.histograms import COSINES, ScoreRange
from analysis.measures.scores import PAIR, Block, Pairs

FOLDS = 10
_DISTANCE_THRESHOLDS = np.arange(0, 4, 0.01)


def contiguous_folds(count: int) -> NDArray[np.intp]:
    return np.arange(FOLDS).repeat(count // FOLDS + (np.arange(FOLDS) < count % FOLDS))


def fold_successes(
    scores: NDArray[np.floating],
    mated: NDArray[np.bool_],
    folds: NDArray[np.integer],
    score_range: ScoreRange = COSINES,
) -> NDArray[np.float64] | None:
    """Whether each pair is judged right at the other folds' first best threshold.

    Successes are weighted so that their mean is the mean over folds. None with a single fold.
    """
    _, fold, sizes = np.unique(folds, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        return None
    low, high = score_range
    # For cosines this is the squared distance. A pair matches from threshold `first` on.
    first = np.searchsorted(_DISTANCE_THRESHOLDS, (high - scores) * (4 / (high - low)), "right")
    steps = len(_DISTANCE_THRESHOLDS) + 1
    gains = np.bincount(fold * steps + first, np.where(mated, 1, -1), len(sizes) * steps)
    gains = gains.reshape(-1, steps).cumsum(axis=1)[:, :-1]
    chosen = (gains.sum(axis=0) - gains).argmax(axis=1)
    return ((first <= chosen[fold]) == mated) * (sizes.mean() / sizes)[fold]


def fold_attempts(block: Block, folds: NDArray[np.integer], score_range: ScoreRange) -> Pairs:
    """One group's pairs, each with its success for a score. No pairs with a single fold."""
    scores = block.computed.whole()
    successes = fold_successes(scores, block.left == block.right, folds, score_range)
    if successes is None:
        return np.empty(0, PAIR)
    return block.pairs(np.arange(len(successes)), successes)
