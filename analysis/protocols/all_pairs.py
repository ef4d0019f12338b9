"""Every pair of images within a group."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from analysis.io.progress import progress
from analysis.measures.block_scores import BlockScores, Floats, Pending
from analysis.measures.scores import Block
from analysis.protocols.base import BlockScorer, Embeddings, Protocol
from analysis.protocols.labels import Labels, Rows


@dataclass(frozen=True)
class AllPairs(Protocol):
    """Compares every image with every other of its group, in blocks of `block_size` squared."""

    block_size: int = 2048

    def content(self) -> bytes:
        return b"all_pairs"

    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        mated, impostor = np.zeros((2, len(labels.group_names)), np.int64)
        for group, members in comparable(labels):
            sizes = np.bincount(labels.identity[members])
            own = (sizes * (sizes - 1) // 2).sum()
            mated[group] += own
            impostor[group] += len(members) * (len(members) - 1) // 2 - own
        return mated, impostor

    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        sides = []
        for group, members in comparable(labels):
            parts = np.split(members, range(self.block_size, len(members), self.block_size))
            sides += [(group, *ends) for ends in combinations_with_replacement(parts, 2)]
        return score_blocks(sides, unit, labels, scorer)


def score_blocks(
    sides: Sequence[tuple[int, Rows, Rows]], unit: Embeddings, labels: Labels, scorer: BlockScorer
) -> Iterator[Block]:
    """A block for each (group, rows, columns). Rows that meet themselves give each pair once."""

    def product(rows: Rows, columns: Rows) -> Floats | BlockScores:
        # Two views of one array would be multiplied by another routine, which rounds otherwise.
        left = unit[rows] if columns is rows else _select(unit, rows)
        return scorer(left, _select(unit, columns))

    with progress("Scoring blocks of pairs", len(sides)) as advance:
        for group, rows, columns in sides:
            yield Block(
                group,
                Pending((len(rows), len(columns)), partial(product, rows, columns)),
                labels.identity[rows, None],
                labels.identity[None, columns],
                valid=rows[:, None] < columns if columns is rows else None,
                rows=(rows[:, None], columns[None]),
            )
            advance(1)


def comparable(labels: Labels) -> Iterator[tuple[int, Rows]]:
    """Each set of images that are all compared with each other, and its group."""
    for group in range(len(labels.group_names)):
        members = np.flatnonzero(labels.group == group)
        if labels.strata is None:
            yield group, members
        else:
            strata = labels.strata[members]
            yield from ((group, members[strata == stratum]) for stratum in np.unique(strata))


def _select(unit: Embeddings, rows: Rows) -> Embeddings:
    """Rows in rising order, without a copy where they have no gaps."""
    if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
        return unit[rows[0] : rows[-1] + 1]
    return unit[rows]
