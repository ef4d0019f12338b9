"""Comparison scores, reduced to what metrics need.

A validation split can have billions of impostor pairs. Only the highest of them decide a
threshold, so those are kept exactly. The rest are counted in a histogram, and sampled.
"""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.measures.histograms import BINS, COSINES, Histograms, ScoreRange, count_bins

# One scored pair: its group, and the identities at its two ends.
PAIR = np.dtype([("score", "f8"), ("group", "i4"), ("left", "i4"), ("right", "i4")])
Pairs = NDArray[np.void]
# Some entries of a block. None stands for all of them.
Mask = NDArray[np.bool_] | None
_SAMPLE_PER_GROUP = 40_000
_MIN_TAIL = 30_000
# So many scores stay in the processor's cache from one step to the next.
_CACHED = 1 << 17
_THREADS = min(8, os.cpu_count() or 1)


@dataclass(frozen=True)
class Block:
    """Scores of pairs from one group. The arrays broadcast to the shape of `scores`."""

    group: int
    scores: NDArray[np.floating]
    left: NDArray[np.integer]
    right: NDArray[np.integer]
    # False where an entry is no pair, such as the lower half of a block on the diagonal.
    valid: NDArray[np.bool_] | None = None
    # The rows of the embeddings at the two ends, which post-processing needs.
    rows: tuple[NDArray[np.intp], NDArray[np.intp]] | None = None

    def pairs(self, positions: NDArray[np.intp], among: Mask = None) -> Pairs:
        """The pairs at these positions of the flattened block."""
        if among is not None:
            positions = positions[among.ravel()[positions]]
        shape = self.scores.shape
        where = np.divmod(positions, shape[1]) if len(shape) == 2 else positions
        pairs = np.empty(len(positions), PAIR)
        pairs["score"], pairs["group"] = self.scores.take(positions), self.group
        pairs["left"] = np.broadcast_to(self.left, shape)[where]
        pairs["right"] = np.broadcast_to(self.right, shape)[where]
        return pairs

    def split(self) -> tuple[Pairs, Mask]:
        """The mated pairs, and where the impostor pairs are."""
        # Most blocks of a large set hold nothing but impostors.
        if (
            self.valid is None
            and self.scores.ndim == 2
            and not np.isin(self.left, self.right).any()
        ):
            return np.empty(0, PAIR), None
        mated = self.left == self.right
        impostor = ~mated
        if self.valid is not None:
            mated, impostor = mated & self.valid, impostor & self.valid
        return self.pairs(np.flatnonzero(mated)), impostor


@dataclass(frozen=True)
class PairCounts:
    """How many pairs of each kind every person is in, as [group, person]."""

    mated: NDArray[np.int64]
    impostor: NDArray[np.int64]

    def add(self, block: Block, mated: Pairs, impostor: Mask) -> None:
        np.add.at(self.mated[block.group], mated["left"], 1)
        shape = block.scores.shape
        for people in (block.left, block.right):
            # A matrix has one person for each row or column, so its entries are summed first.
            across = tuple(axis for axis, size in enumerate(people.shape) if size != shape[axis])
            if impostor is None:
                pairs = np.full(people.size, block.scores.size // max(1, people.size))
            else:
                pairs = impostor.sum(axis=across, dtype=np.int32).ravel().astype(np.int64)
            np.add.at(self.impostor[block.group], people.ravel(), pairs)


@dataclass(frozen=True)
class Scores:
    """One model's scores on one data set, in memory that does not grow with the impostor pairs."""

    mated: Pairs
    # Every impostor pair above `tail_floor`, highest first. The floor is itself an impostor
    # score, or minus infinity when the tail holds them all.
    tail: Pairs
    tail_floor: float
    tail_capacity: int
    # A random sample of each group's other impostor pairs.
    sample: Pairs
    histograms: Histograms
    # A threshold that was set beforehand, and each group's false matches at it.
    fixed: tuple[float, NDArray[np.int64]] | None = None
    # None where the data names nobody.
    by_person: PairCounts | None = None

    @property
    def groups(self) -> tuple[str, ...]:
        return self.histograms.groups

    @property
    def impostor_counts(self) -> NDArray[np.int64]:
        return self.histograms.impostor.sum(axis=1)

    def per_group(self, pairs: Pairs, chosen: NDArray[np.bool_] | slice) -> NDArray[np.int64]:
        return np.bincount(pairs["group"][chosen], minlength=len(self.groups))


def tail_capacity(false_matches: int) -> int:
    """How many top impostor scores to keep, so that a resampled threshold lies among them."""
    return max(false_matches * 5 // 4, _MIN_TAIL)


def reduce_blocks(
    blocks: Iterable[Block],
    groups: Sequence[str],
    tail_capacity: int,
    score_range: ScoreRange = COSINES,
    fixed_threshold: float | None = None,
    people: int | None = None,
) -> Scores:
    """Reduce blocks, keeping at most `tail_capacity` impostor pairs and never part of a tie.

    With the number of `people`, each one's pairs are counted too.
    """
    by_person = PairCounts(*np.zeros((2, len(groups), people), np.int64)) if people else None
    all_mated, tail = _Pile(), _Tail(tail_capacity)
    counts = np.zeros((2, len(groups), BINS), np.int64)
    above_fixed = np.zeros(len(groups), np.int64)
    samples = [_Sample(group) for group in range(len(groups))]
    with ThreadPoolExecutor(_THREADS) as pool:
        for block in blocks:
            mated, impostor = block.split()
            impostors = block.scores.ravel() if impostor is None else block.scores[impostor]
            # Large histograms are built in threads, so that they do not delay the next matmul.
            each = pool.map if len(impostors) > _CACHED else map
            binned = each(count_bins, _parts(impostors), repeat(score_range))
            all_mated.add(mated)
            if by_person:
                by_person.add(block, mated, impostor)
            samples[block.group].add(block, impostor, len(impostors))
            tail.add_block(block, impostor, impostors)
            if fixed_threshold is not None:
                # As float64, or NumPy would round the threshold to the scores' precision.
                least = np.float64(fixed_threshold)
                above_fixed[block.group] += np.count_nonzero(impostors >= least)
            counts[0, block.group] += sum(binned)
            counts[1, block.group] += count_bins(mated["score"], score_range)
    tail.trim()
    highest = tail.finish()
    sample = np.concatenate([own.pairs for own in samples])
    return Scores(
        all_mated.finish(),
        highest.take(np.argsort(-highest["score"], kind="stable")),
        tail.floor,
        tail_capacity,
        sample[sample["score"] <= tail.floor],
        Histograms(tuple(groups), score_range, *counts),
        None if fixed_threshold is None else (fixed_threshold, above_fixed),
        by_person,
    )


class _Pile:
    """Pairs in one array that grows in place, since joining parts would hold them all twice."""

    def __init__(self) -> None:
        self._room, self._count = np.empty(0, PAIR), 0

    def add(self, pairs: Pairs) -> None:
        start, self._count = self._count, self._count + len(pairs)
        if self._count > len(self._room):
            self._room.resize(self._count * 9 // 8, refcheck=False)
        self._room[start : self._count] = pairs

    def finish(self) -> Pairs:
        self._room.resize(self._count, refcheck=False)
        return self._room


class _Tail(_Pile):
    """The impostor pairs above a floor, which rises whenever there are too many of them."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity, self.floor = capacity, -np.inf

    def add_block(self, block: Block, impostor: Mask, impostors: NDArray[np.floating]) -> None:
        if self.floor == -np.inf:
            self._raise_floor(impostors)
        self.add(block.pairs(np.flatnonzero(block.scores > self.floor), impostor))
        if self._count > self._capacity * 3 // 2:
            self.trim()

    def trim(self) -> None:
        pairs, self._count = self._room[: self._count], 0
        self._raise_floor(pairs["score"])
        # They only move to the front, so the array does not grow under this view of it.
        for part in _parts(pairs):
            self.add(part.compress(part["score"] > self.floor))

    def _raise_floor(self, scores: NDArray[np.floating]) -> None:
        """To the highest of these scores that does not fit."""
        if len(scores) > self._capacity:
            rank = -self._capacity - 1
            self.floor = max(self.floor, float(np.partition(scores, rank)[rank]))


class _Sample:
    """A bounded uniform sample of a group's impostor pairs, the same pairs for every model."""

    def __init__(self, group: int) -> None:
        self.pairs, self._chance = np.empty(0, PAIR), 1.0
        self._random = np.random.default_rng(group)

    def add(self, block: Block, impostor: Mask, count: int) -> None:
        size = block.scores.size
        while len(self.pairs) + self._chance * count > _SAMPLE_PER_GROUP:
            self.pairs = self.pairs[self._random.random(len(self.pairs)) < 0.5]
            self._chance /= 2
        positions = self._random.choice(size, self._random.binomial(size, self._chance), False)
        self.pairs = np.concatenate([self.pairs, block.pairs(positions, impostor)])


def _parts(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array[start : start + _CACHED] for start in range(0, len(array), _CACHED)]
