"""Every pair of images within a group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from analysis.protocols.base import BlockScorer, Embeddings, Protocol
from analysis.protocols.labels import Labels
from analysis.scores import Block


@dataclass(frozen=True)
class AllPairs(Protocol):
    block_size: int = 2048

    def content(self) -> bytes:
        return b"all_pairs"

    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        sizes, images = labels.identity_sizes, np.bincount(labels.group)
        genuine = np.bincount(labels.identity_groups, sizes * (sizes - 1) // 2).astype(np.int64)
        return genuine, images * (images - 1) // 2 - genuine

    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        for group in range(len(labels.group_names)):
            members = np.flatnonzero(labels.group == group)
            parts = np.split(members, range(self.block_size, len(members), self.block_size))
            for index, rows in enumerate(parts):
                for columns in parts[index:]:
                    yield Block(
                        group,
                        scorer(unit[rows], unit[columns]),
                        labels.identity[rows, None],
                        labels.identity[None, columns],
                        valid=rows[:, None] < columns if columns is rows else None,
                    )
