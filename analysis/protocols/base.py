"""A protocol says which pairs of a data set are compared, and turns embeddings into measures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from analysis.measures.band import band_measures
from analysis.measures.block_scores import BlockScores
from analysis.measures.histograms import COSINES
from analysis.measures.metrics import Measures
from analysis.measures.rates import Outcomes, allowed_false_matches, measure
from analysis.measures.scores import Block, Reduction, Scores, tail_capacity
from analysis.measures.team import ALONE, Team
from analysis.protocols.labels import Labels

if TYPE_CHECKING:
    from analysis.postprocess.base import Rescorer
    from analysis.uncertainty.assessment import Assessment

Embeddings = NDArray[np.floating]
# The dot products [m, n] of unit rows [m, d] and [n, d]. A caller with a GPU can pass its own,
# and leave the products there.
BlockScorer = Callable[[Embeddings, Embeddings], NDArray[np.floating] | BlockScores]
# Fits a post-processor for what is compared.
Fit = Callable[[Embeddings, Labels], "Rescorer"]


def numpy_scorer(left: Embeddings, right: Embeddings) -> NDArray[np.floating]:
    return left @ right.T


def unit_rows(embeddings: Embeddings) -> Embeddings:
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1e-12)


def rescored(block: Block, rescorer: "Rescorer | None") -> Block:
    if rescorer is None:
        return block
    assert block.rows is not None
    return replace(block, scores=rescorer(block.computed.whole(), *block.rows))


@dataclass(frozen=True)
class ScoredSet:
    """One model's scores on one data set, ready to be measured at the operating point `fmr`."""

    scores: Scores
    outcomes: Outcomes
    fmr: float
    identified: bool

    def measure(self) -> Measures:
        exact = measure(self.scores, self.fmr, self.outcomes)
        return exact | band_measures(self.scores.histograms, self.fmr)

    def assess(self) -> "Assessment":
        """The measures with their bootstrap replicates and intervals, which takes longer."""
        # SciPy is slow to import, and reading a study needs none of it.
        from analysis.uncertainty.assessment import assess

        return assess(self.scores, self.fmr, self.outcomes, self.identified)


class Protocol(ABC):
    """Which pairs of a data set are compared: all of them, a published list, or templates."""

    @abstractmethod
    def content(self) -> bytes:
        """Bytes that differ between protocols that compare different pairs."""

    @abstractmethod
    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Mated and impostor pairs per group, from the images' labels."""

    @abstractmethod
    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        """The scores of all the protocol's pairs, each once, from what `compared` gave."""

    def take(self, kept: NDArray[np.bool_]) -> "Protocol":
        """The protocol for a subset of the images."""
        return self

    def compared(self, embeddings: Embeddings, labels: Labels) -> tuple[Embeddings, Labels]:
        """The unit vectors that pairs are made of, and their labels."""
        return unit_rows(embeddings), labels

    def outcomes(
        self,
        unit: Embeddings,
        labels: Labels,
        scorer: BlockScorer,
        rescorer: "Rescorer | None",
        team: Team,
    ) -> Outcomes:
        """The single attempts behind accuracy or rank-1, where the protocol has those.

        Only those of the team's first rank count.
        """
        return {}

    def false_match_budget(self, labels: Labels, fmr: float) -> int:
        """The most false matches that any model can make at this operating point."""
        return allowed_false_matches(fmr, int(self.pair_counts(labels)[1].sum()))

    def score(
        self,
        embeddings: Embeddings,
        labels: Labels,
        fmr: float,
        scorer: BlockScorer = numpy_scorer,
        fit: Fit | None = None,
        fixed_threshold: float | None = None,
    ) -> ScoredSet:
        """Score every pair. `fit` post-processes, and `fixed_threshold` adds the deployed rates."""
        scored = self.score_together(ALONE, embeddings, labels, fmr, scorer, fixed_threshold, fit)
        assert scored is not None
        return scored

    def score_together(
        self,
        team: Team,
        embeddings: Embeddings,
        labels: Labels,
        fmr: float,
        scorer: BlockScorer,
        fixed_threshold: float | None = None,
        fit: Fit | None = None,
    ) -> ScoredSet | None:
        """Every rank scores a share. The first gets what `score` gives, and the rest None."""
        impostor_pairs = int(self.pair_counts(labels)[1].sum())
        capacity = tail_capacity(allowed_false_matches(fmr, impostor_pairs))
        unit, labels = self.compared(embeddings, labels)
        rescorer = fit(unit, labels) if fit else None
        blocks = (rescored(block, rescorer) for block in self.blocks(unit, labels, scorer))
        score_range = rescorer.score_range if rescorer else COSINES
        people = len(labels.identity_names) if labels.identified else None
        reduction = Reduction(labels.group_names, capacity, score_range, fixed_threshold, people)
        reduction.add(blocks, team, impostor_pairs)
        outcomes = self.outcomes(unit, labels, scorer, rescorer, team)
        if not team.is_first:
            return None
        return ScoredSet(reduction.finish(), outcomes, fmr, labels.identified)
