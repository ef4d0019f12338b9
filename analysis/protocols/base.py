"""A protocol says which pairs of a data set are compared, and turns embeddings into measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from analysis.metrics import Measures, allowed_false_matches, measure
from analysis.protocols.labels import Labels
from analysis.scores import Block, Scores, reduce_blocks

# Raised by a change to what `measure` returns, so that stored embeddings are scored again.
SCORING_REVISION = 1

Embeddings = NDArray[np.floating]
# The dot products [m, n] of unit rows [m, d] and [n, d]. A caller with a GPU can pass its own.
BlockScorer = Callable[[Embeddings, Embeddings], NDArray[np.floating]]


def numpy_scorer(left: Embeddings, right: Embeddings) -> NDArray[np.floating]:
    return left @ right.T


def unit_rows(embeddings: Embeddings) -> Embeddings:
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)


class Protocol(ABC):
    @abstractmethod
    def content(self) -> bytes:
        """Bytes that differ between protocols that compare different pairs."""

    @abstractmethod
    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Genuine and impostor pairs per group."""

    @abstractmethod
    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        """The scores of all the protocol's pairs, each once."""

    def false_match_budget(self, labels: Labels, fmr: float) -> int:
        """The most false matches that any model can make at this operating point."""
        return allowed_false_matches(fmr, int(self.pair_counts(labels)[1].sum()))

    def scores(
        self, embeddings: Embeddings, labels: Labels, fmr: float, scorer: BlockScorer = numpy_scorer
    ) -> Scores:
        blocks = self.blocks(unit_rows(embeddings), labels, scorer)
        return reduce_blocks(blocks, labels.group_names, self.false_match_budget(labels, fmr))

    def measure(
        self, embeddings: Embeddings, labels: Labels, fmr: float, scorer: BlockScorer = numpy_scorer
    ) -> Measures:
        return measure(self.scores(embeddings, labels, fmr, scorer), fmr)
