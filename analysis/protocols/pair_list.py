"""A published list of pairs, in folds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from analysis.measures.folds import FOLDS, contiguous_folds, fold_attempts
from analysis.measures.histograms import COSINES
from analysis.measures.rates import Outcomes
from analysis.measures.scores import PAIR, Block
from analysis.measures.team import Team
from analysis.protocols.base import BlockScorer, Embeddings, Protocol, rescored
from analysis.protocols.labels import Labels

if TYPE_CHECKING:
    from analysis.postprocess.base import Rescorer

_PAIRS_AT_ONCE = 16_384


@dataclass(frozen=True)
class PairList(Protocol):
    """Compares the listed pairs, and gives cross-validated accuracy over the list's folds."""

    # Image indices as [pairs, 2], in the list's order. Both images of a pair share a group.
    pairs: NDArray[np.int64]
    # Each pair's fold. Without them, each group's pairs are cut into ten contiguous folds.
    folds: NDArray[np.integer] | None = None

    def content(self) -> bytes:
        parts = [self.pairs] if self.folds is None else [self.pairs, self.folds]
        return b"".join(part.astype("<i8").tobytes() for part in parts)

    def with_folds(self, labels: Labels) -> "PairList":
        """With its folds spelt out, so that each pair stays in its own when others are left out."""
        if self.folds is not None:
            return self
        group, folds = labels.group[self.pairs[:, 0]], np.zeros(len(self.pairs), np.intp)
        for index, count in enumerate(np.bincount(group)):
            folds[group == index] = contiguous_folds(count)
        return replace(self, folds=folds)

    def of_pairs(self, kept: NDArray[np.bool_]) -> "PairList":
        assert self.folds is not None
        return PairList(self.pairs[kept], self.folds[kept])

    def take(self, kept: NDArray[np.bool_]) -> "PairList":
        usable = self.of_pairs(kept[self.pairs[:, 0]] & kept[self.pairs[:, 1]])
        return replace(usable, pairs=(kept.cumsum() - 1)[usable.pairs])

    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        left, right = labels.identity[self.pairs].T
        group, groups = labels.group[self.pairs[:, 0]], len(labels.group_names)
        mated = np.bincount(group[left == right], minlength=groups)
        return mated, np.bincount(group, minlength=groups) - mated

    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        for group in range(len(labels.group_names)):
            own = self.pairs[labels.group[self.pairs[:, 0]] == group]
            parts = np.split(own, range(_PAIRS_AT_ONCE, len(own), _PAIRS_AT_ONCE))
            scores = [np.einsum("ij,ij->i", unit[part[:, 0]], unit[part[:, 1]]) for part in parts]
            left, right = own.T
            identities = labels.identity[left], labels.identity[right]
            yield Block(group, np.concatenate(scores), *identities, rows=(left, right))

    def outcomes(
        self,
        unit: Embeddings,
        labels: Labels,
        scorer: BlockScorer,
        rescorer: "Rescorer | None",
        team: Team,
    ) -> Outcomes:
        attempts = [np.empty(0, PAIR)]
        for block in self.blocks(unit, labels, scorer):
            count = block.size
            if self.folds is not None:
                folds = self.folds[labels.group[self.pairs[:, 0]] == block.group]
            elif count >= FOLDS:
                folds = contiguous_folds(count)
            else:
                continue
            scale = rescorer.score_range if rescorer else COSINES
            attempts.append(fold_attempts(rescored(block, rescorer), folds, scale))
        return {"accuracy": np.concatenate(attempts)}
