"""A published list of pairs, with 10-fold accuracy as insightface computes it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from analysis.metrics import Measures, group_column
from analysis.protocols.base import BlockScorer, Embeddings, Protocol, numpy_scorer, unit_rows
from analysis.protocols.labels import Labels
from analysis.scores import Block

FOLDS = 10
_DISTANCE_THRESHOLDS = np.arange(0, 4, 0.01)


@dataclass(frozen=True)
class PairList(Protocol):
    # Image indices as [pairs, 2], in the list's order. Both images of a pair share a group.
    pairs: NDArray[np.int64]

    def content(self) -> bytes:
        return self.pairs.astype("<i8").tobytes()

    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        left, right = labels.identity[self.pairs].T
        group, groups = labels.identity_groups[left], len(labels.group_names)
        genuine = np.bincount(group[left == right], minlength=groups)
        return genuine, np.bincount(group, minlength=groups) - genuine

    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        for group in range(len(labels.group_names)):
            left, right = self.pairs[labels.group[self.pairs[:, 0]] == group].T
            scores = np.einsum("ij,ij->i", unit[left], unit[right])
            yield Block(group, scores, labels.identity[left], labels.identity[right])

    def measure(
        self, embeddings: Embeddings, labels: Labels, fmr: float, scorer: BlockScorer = numpy_scorer
    ) -> Measures:
        """Adds `accuracy`: the mean over groups, each with thresholds of its own."""
        measures = super().measure(embeddings, labels, fmr, scorer)
        accuracies = {
            labels.group_names[block.group]: ten_fold_accuracy(
                block.scores, block.left == block.right
            )
            for block in self.blocks(unit_rows(embeddings), labels, scorer)
            if len(block.scores) >= FOLDS
        }
        if len(accuracies) == len(labels.group_names):
            measures["accuracy"] = float(np.mean(list(accuracies.values())))
        if len(labels.group_names) > 1:
            measures |= {
                group_column("accuracy", name): value for name, value in accuracies.items()
            }
        return measures


def ten_fold_accuracy(cosines: NDArray[np.floating], mated: NDArray[np.bool_]) -> float:
    """Mean accuracy over ten contiguous folds, each at the other nine's first best threshold."""
    correct = ((2 - 2 * cosines) < _DISTANCE_THRESHOLDS[:, None]) == mated
    overall = correct.sum(axis=1)
    folds = np.array_split(correct, FOLDS, axis=1)
    return float(np.mean([fold[(overall - fold.sum(axis=1)).argmax()].mean() for fold in folds]))
