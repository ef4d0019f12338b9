"""Assesses pairs that some other system has scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from analysis.measures.folds import fold_attempts
from analysis.measures.histograms import COSINES
from analysis.measures.rates import allowed_false_matches
from analysis.measures.scores import Block, reduce_blocks, tail_capacity
from analysis.uncertainty.assessment import Assessment, assess

_BLOCK = 1_000_000


def assess_pairs(
    scores: NDArray[np.floating],
    mated: NDArray[np.bool_],
    group: NDArray[np.integer],
    group_names: Sequence[str],
    identities: tuple[NDArray[np.integer], NDArray[np.integer]] | None,
    *,
    fmr: float | None = None,
    threshold: float | None = None,
    folds: NDArray[np.integer] | None = None,
) -> Assessment:
    """Measure pairs with scores on any scale, at either an `fmr` or a `threshold`.

    `identities` numbers the people at the two ends of each pair from 0, and the two numbers must be
    equal exactly where the pair is mated. There must be both mated and non-mated pairs. The
    result's histograms are over the scores' ranks.
    """
    if (fmr is None) == (threshold is None):
        raise ValueError("give either an fmr or a threshold")
    # Ranks give the same rates as the scores, and fill a histogram evenly whatever their scale.
    values, repeats = np.unique(scores.astype(np.float64, copy=False), return_counts=True)
    rank_range = (0.0, float(len(values)))
    ranks = np.empty(len(scores))
    ranks[np.argsort(scores)] = np.repeat(np.arange(len(values)), repeats)
    del repeats
    left: NDArray[np.integer]
    right: NDArray[np.integer]
    if identities is None:
        # Invent people for each pair, shuffled so that their numbers follow nothing in the file.
        left = np.random.default_rng(0).permutation(len(scores)).astype(np.int32) * 2
        right, people = left + ~mated, None
    else:
        left, right = identities
        people = int(max(left.max(), right.max())) + 1

    def blocks() -> Iterator[Block]:
        for index in range(len(group_names)):
            rows = np.flatnonzero(group == index)
            for part in np.split(rows, range(_BLOCK, len(rows), _BLOCK)):
                yield Block(index, ranks[part], left[part], right[part])

    outcomes = {}
    if folds is not None:
        are_cosines = values[0] >= -1 and values[-1] <= 1 and values[-1] - values[0] > 0.5
        judged, scale = (scores, COSINES) if are_cosines else (ranks, rank_range)
        attempts = []
        for index in range(len(group_names)):
            rows = np.flatnonzero(group == index)
            block = Block(index, judged[rows], left[rows], right[rows])
            attempts.append(fold_attempts(block, folds[rows], scale))
        outcomes["accuracy"] = np.concatenate(attempts)

    impostors = int((~mated).sum())
    if threshold is None:
        fixed, budget = None, allowed_false_matches(fmr or 0, impostors)
    else:
        fixed = float(np.searchsorted(values, threshold))
        budget = int((ranks[~mated] >= fixed).sum())
    reduced = reduce_blocks(blocks(), group_names, tail_capacity(budget), rank_range, fixed, people)
    found = assess(reduced, fmr, outcomes, identified=identities is not None)
    if threshold is None:
        rank = found.measures["threshold"] or 0
        score = values[int(rank)]
        threshold = float(score if rank == int(rank) else np.nextafter(score, np.inf))
    return replace(found, measures=found.measures | {"threshold": threshold})
