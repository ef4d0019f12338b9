"""Pairs of templates, each pooled from several images, as in the IJB sets."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from analysis.measures.block_scores import BlockScores, Pending, as_block_scores
from analysis.measures.scores import Block
from analysis.protocols.all_pairs import AllPairs
from analysis.protocols.base import BlockScorer, Embeddings, Protocol, unit_rows
from analysis.protocols.labels import Labels

_TEMPLATES_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Templates(Protocol):
    """Pools each template's images into one embedding, and compares templates."""

    # Per image: its template, numbered from 0 without gaps, the photograph or video that it is
    # from, and its weight.
    template: NDArray[np.integer]
    media: NDArray[np.integer]
    weights: NDArray[np.float32]
    # Templates as [pairs, 2], or None for all pairs. Only those within a group are scored.
    pairs: NDArray[np.integer] | None

    def content(self) -> bytes:
        return self._digest

    def take(self, kept: NDArray[np.bool_]) -> "Templates":
        """For the images that are kept. A template that loses all its images loses its pairs."""
        if kept.all():
            return self
        alive = np.bincount(self.template[kept], minlength=self.template.max() + 1) > 0
        numbers, pairs = alive.cumsum() - 1, self.pairs
        if pairs is not None:
            pairs = numbers.astype(pairs.dtype)[pairs[alive[pairs].all(axis=1)]]
        return Templates(numbers[self.template[kept]], self.media[kept], self.weights[kept], pairs)

    def compared(self, embeddings: Embeddings, labels: Labels) -> tuple[Embeddings, Labels]:
        """Weighted embeddings are averaged within each medium, and those are summed."""
        # SciPy is slow to import, and reading a study needs none of it.
        from scipy.sparse import csr_array

        media = np.unique(self.media, return_inverse=True)[1]
        both = self.template.astype(np.int64) * len(media) + media
        _, medium, sizes = np.unique(both, return_inverse=True, return_counts=True)
        shares = (self.weights / sizes[medium]).astype(embeddings.dtype)
        pooling = csr_array((shares, (self.template, np.arange(len(shares)))))
        return unit_rows(pooling @ embeddings), self._labels(labels)

    def pair_counts(self, labels: Labels) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        labels = self._labels(labels)
        if self.pairs is None:
            return AllPairs().pair_counts(labels)
        mated, impostor = np.zeros((2, len(labels.group_names)), np.int64)
        for group, left, right in self._parts(labels):
            count = np.count_nonzero(labels.identity[left] == labels.identity[right])
            mated[group] += count
            impostor[group] += len(left) - count
        return mated, impostor

    def blocks(self, unit: Embeddings, labels: Labels, scorer: BlockScorer) -> Iterator[Block]:
        if self.pairs is None:
            yield from AllPairs().blocks(unit, labels, scorer)
            return

        def listed(left: NDArray[np.intp], right: NDArray[np.intp]) -> BlockScores:
            # The lists are dense, so picking from a product beats gathering two rows a pair.
            (rows, row), (columns, column) = _distinct(left), _distinct(right)
            product = as_block_scores(scorer(unit[rows], unit[columns]))
            return product.part(row * len(columns) + column)

        for group, left, right in self._parts(labels):
            scores = Pending(left.shape, partial(listed, left, right))
            identities = labels.identity[left], labels.identity[right]
            yield Block(group, scores, *identities, rows=(left, right))

    def _labels(self, labels: Labels) -> Labels:
        """Each template has the labels of its first image."""
        first = np.unique(self.template, return_index=True)[1]
        per_image = (labels.image_groups, labels.strata)
        groups, strata = (None if array is None else array[first] for array in per_image)
        return replace(labels, identity=labels.identity[first], image_groups=groups, strata=strata)

    def _parts(self, labels: Labels) -> Iterator[tuple[int, NDArray[np.intp], NDArray[np.intp]]]:
        """The comparable pairs by group, for a few left-hand templates at a time."""
        assert self.pairs is not None
        lefts = np.ascontiguousarray(self.pairs[:, 0])
        used = np.unique(lefts)
        for part in np.split(used, range(_TEMPLATES_AT_ONCE, len(used), _TEMPLATES_AT_ONCE)):
            if not len(part):
                continue
            chosen = np.flatnonzero((lefts >= part[0]) & (lefts <= part[-1]))
            left, right = (self.pairs[chosen, end].astype(np.intp) for end in (0, 1))
            group = labels.group[left]
            comparable = group == labels.group[right]
            if labels.strata is not None:
                comparable &= labels.strata[left] == labels.strata[right]
            for index in np.unique(labels.group[part]).tolist():
                if (own := comparable & (group == index)).any():
                    yield index, left[own], right[own]

    @cached_property
    def _digest(self) -> bytes:
        hasher = hashlib.sha256(b"templates")
        for array in (self.template, self.media, self.pairs):
            hasher.update(b"all" if array is None else np.ascontiguousarray(array, "<i4").data)
        hasher.update(self.weights.astype("<f4").tobytes())
        return hasher.digest()


def _distinct(numbers: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """As `np.unique` with its inverse, without sorting."""
    present = np.bincount(numbers) > 0
    return np.flatnonzero(present), (present.cumsum() - 1)[numbers]
