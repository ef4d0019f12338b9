"""Post-processing a set with no cohort but itself.

Identities are dealt into four folds, and a model is fitted for each two folds left out. Pairs
within one fold, and so all mated pairs, use one of these six too. A model fitted on three folds
would serve them better, but would treat mated and impostor pairs differently.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np

from analysis.postprocess.cohort import Floats
from analysis.protocols.labels import Labels, Rows

FOLDS = 4
LEFT_OUT = tuple(combinations(range(FOLDS), 2))

# New scores from cosines and the rows at their two ends, which broadcast to the cosines' shape.
PairMap = Callable[[Floats, Rows, Rows], Floats]


def image_folds(labels: Labels) -> Rows:
    """Each image's fold. Every group, and its identities with mated pairs, are spread evenly."""
    chance = np.random.default_rng(0).random(len(labels.identity_names))
    order = np.lexsort((chance, labels.identity_sizes > 1, labels.identity_groups))
    return (np.argsort(order) % FOLDS)[labels.identity]


def split_rows(folds: Rows) -> list[tuple[Rows, Rows]]:
    """For each entry of `LEFT_OUT`, the rows to fit on and the rows to score."""
    held = (np.isin(folds, left_out) for left_out in LEFT_OUT)
    return [(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in held]


@dataclass(frozen=True)
class CrossFitted:
    """A `PairMap` that scores each pair by a model fitted on neither of its identities."""

    folds: Rows
    maps: Sequence[PairMap]
    """One for each entry of `LEFT_OUT`. Its row indices count only the images of those two folds.
    """

    def __call__(self, scores: Floats, left: Rows, right: Rows) -> Floats:
        result = np.empty(scores.shape)
        is_block = (
            scores.ndim == 2 and left.shape == (len(scores), 1) and right.shape == scores[:1].shape
        )
        if not is_block:
            left, right = (np.broadcast_to(rows, scores.shape) for rows in (left, right))
        left_folds, right_folds = self.folds[left], self.folds[right]
        for first, second in product(range(FOLDS), repeat=2):
            left_out = sorted({first, second if second != first else (first + 1) % FOLDS})
            pair_map = self.maps[LEFT_OUT.index((left_out[0], left_out[1]))]
            place = np.isin(self.folds, left_out).cumsum() - 1
            if is_block:
                rows, columns = np.ix_(left_folds[:, 0] == first, right_folds[0] == second)
                result[rows, columns] = pair_map(
                    scores[rows, columns], place[left[rows, 0]], place[right[0, columns]]
                )
            else:
                chosen = (left_folds == first) & (right_folds == second)
                result[chosen] = pair_map(scores[chosen], place[left[chosen]], place[right[chosen]])
        return result
