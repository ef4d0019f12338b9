"""MegaFace's protocol: a few known people, searched for among very many distractors."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from analysis.measures.rates import Outcomes
from analysis.measures.scores import PAIR, Block
from analysis.measures.team import Team
from analysis.protocols.all_pairs import comparable, score_blocks
from analysis.protocols.base import BlockScorer, Embeddings, Protocol, rescored, unit_rows
from analysis.protocols.labels import Labels, Rows

if TYPE_CHECKING:
    from analysis.postprocess.base import Rescorer


@dataclass(frozen=True, eq=False)
class Identification(Protocol):
    """Mated pairs are those of each probe identity. Impostor pairs are a probe and a distractor."""

    # Per image. No distractor shares its identity with a probe.
    distractor: NDArray[np.bool_]
    # Per image: a wrongly labelled probe, for which the centre of its identity stands in.
    replaced: NDArray[np.bool_]
    block_size: int = 2048

    def content(self) -> bytes:
        return b"identification" + np.packbits([self.distractor, self.replaced]).tobytes()

    def take(self, kept: NDArray[np.bool_]) -> "Identification":
        return Identification(self.distractor[kept], self.replaced[kept], self.block_size)

    def compared(self, embeddings: Embeddings, labels: Labels) -> tuple[Embeddings, Labels]:
        unit = np.empty_like(embeddings)
        # In parts, because norms take as much room again as the embeddings.
        for rows in self._split(np.arange(len(unit))):
            unit[rows] = unit_rows(embeddings[rows])
        for identity in np.unique(labels.identity[self.replaced]):
            own = labels.identity == identity
            if len(clean := unit[own & ~self.replaced]):
                unit[own & self.replaced] = unit_rows(clean.sum(axis=0, keepdims=True))
        return unit, labels

    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        mated, impostor = np.zeros((2, len(labels.group_names)), np.int64)
        for group, probes, distractors in self._searches(labels):
            sizes = np.bincount(labels.identity[probes])
            mated[group] += (sizes * (sizes - 1) // 2).sum()
            impostor[group] += len(probes) * len(distractors)
        return mated, impostor

    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        sides = []
        for group, probes, distractors in self._searches(labels):
            sides += [(group, own, own) for own in _by_identity(probes, labels)]
            sides += product([group], self._split(probes), self._split(distractors))
        return score_blocks(sides, unit, labels, scorer)

    def outcomes(
        self,
        unit: Embeddings,
        labels: Labels,
        scorer: BlockScorer,
        rescorer: "Rescorer | None",
        team: Team,
    ) -> Outcomes:
        """An attempt for each probe and mate. The mate must beat every distractor: a tie misses."""
        best = np.full(len(unit), -np.inf)
        mated = []
        for number, block in enumerate(self.blocks(unit, labels, scorer)):
            assert block.rows is not None
            rows = block.rows[0][:, 0]
            if block.valid is not None:
                mated.append((block, rows))
            elif number % team.count == team.rank:
                maxima = rescored(block, rescorer).computed.row_maxima()
                best[rows] = np.maximum(best[rows], maxima)
        for found in team.collect(best):
            best = np.maximum(best, found)
        if not team.is_first:
            return {}
        attempts = [np.empty(0, PAIR)]
        for block, rows in mated:
            hits = rescored(block, rescorer).computed.whole() > best[rows, None]
            others = np.flatnonzero(rows[:, None] != rows)
            attempts.append(block.pairs(others, hits.take(others).astype(np.float64)))
        return {"rank1": np.concatenate(attempts)}

    def _searches(self, labels: Labels) -> Iterator[tuple[int, Rows, Rows]]:
        for group, members in comparable(labels):
            is_distractor = self.distractor[members]
            yield group, members[~is_distractor], members[is_distractor]

    def _split(self, rows: Rows) -> Iterator[Rows]:
        return (rows[at : at + self.block_size] for at in range(0, len(rows), self.block_size))


def _by_identity(rows: Rows, labels: Labels) -> Iterator[Rows]:
    identity = labels.identity[rows]
    return (rows[identity == each] for each in np.unique(identity))
