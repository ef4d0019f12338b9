"""Comparison scores, reduced to what metrics need.

A validation split can have billions of impostor pairs. Only the highest of them decide a
threshold, so those are kept exactly. The rest are counted in a histogram, and sampled.
"""

import math
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from analysis.measures.block_scores import (
    BlockScores,
    Floats,
    Mask,
    Pending,
    Positions,
    Selection,
    as_block_scores,
    cached_parts,
    within,
)
from analysis.measures.histograms import BINS, COSINES, Histograms, ScoreRange, count_bins
from analysis.measures.team import ALONE, Team

# One scored pair: its group, and the identities at its two ends.
PAIR = np.dtype([("score", "f8"), ("group", "i4"), ("left", "i4"), ("right", "i4")])
Pairs = NDArray[np.void]
_SAMPLE_PER_GROUP = 40_000
_MIN_TAIL = 30_000
_THREADS = min(8, os.cpu_count() or 1)


@dataclass(frozen=True)
class Block:
    """Scores of pairs from one group. The arrays broadcast to the shape of `scores`."""

    group: int
    scores: Floats | Pending
    left: NDArray[np.integer]
    right: NDArray[np.integer]
    # False where an entry is no pair, such as the lower half of a block on the diagonal.
    valid: NDArray[np.bool_] | None = None
    # The rows of the embeddings at the two ends, which post-processing needs.
    rows: tuple[NDArray[np.intp], NDArray[np.intp]] | None = None

    @cached_property
    def computed(self) -> BlockScores:
        return as_block_scores(self.scores)

    @property
    def size(self) -> int:
        return math.prod(self.scores.shape)

    def pairs(self, positions: Positions, scores: Floats | float | None = None) -> Pairs:
        """The pairs at these positions of the flattened block, with their own scores or these."""
        shape = self.scores.shape
        where = np.divmod(positions, shape[1]) if len(shape) == 2 else positions
        pairs = np.empty(len(positions), PAIR)
        pairs["score"] = self.computed.take(positions) if scores is None else scores
        pairs["group"] = self.group
        pairs["left"] = np.broadcast_to(self.left, shape)[where]
        pairs["right"] = np.broadcast_to(self.right, shape)[where]
        return pairs

    def split(self) -> tuple[Positions, Mask]:
        """Where the mated pairs are, and where the impostor pairs are. It reads no score."""
        # Most blocks of a large set hold nothing but impostors.
        if (
            self.valid is None
            and len(self.scores.shape) == 2
            and not np.isin(self.left, self.right).any()
        ):
            return np.empty(0, np.intp), None
        mated = self.left == self.right
        impostor = ~mated
        if self.valid is not None:
            mated, impostor = mated & self.valid, impostor & self.valid
        return np.flatnonzero(mated), impostor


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
                pairs = np.full(people.size, block.size // max(1, people.size))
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
    reduction = Reduction(groups, tail_capacity, score_range, fixed_threshold, people)
    reduction.add(blocks)
    return reduction.finish()


class Reduction:
    """What is kept of the blocks so far. The arguments are those of `reduce_blocks`."""

    def __init__(
        self,
        groups: Sequence[str],
        tail_capacity: int,
        score_range: ScoreRange,
        fixed_threshold: float | None,
        people: int | None,
    ) -> None:
        self._groups, self._range, self._fixed = tuple(groups), score_range, fixed_threshold
        self._mated, self._tail = _Pile(), _Tail(tail_capacity)
        self._samples = [_Sample(group) for group in range(len(groups))]
        # Each has the impostor pairs first, and then the mated ones.
        self._bins = np.zeros((2, len(groups), BINS), np.int64)
        self._by_person = np.zeros((2, len(groups), people or 0), np.int64)
        self._above_fixed = np.zeros(len(groups), np.int64)

    def add(self, blocks: Iterable[Block], team: Team = ALONE, impostor_pairs: int = 0) -> None:
        """Every rank of a team passes all the blocks, and the first ends up with the whole result.

        Each rank computes one stretch of them, with about its share of the `impostor_pairs`. Joined
        in order, the stretches give exactly what one process would.
        """
        passed = 0
        with ThreadPoolExecutor(_THREADS) as pool:
            for block in blocks:
                mated, impostor = block.split()
                count = block.size if impostor is None else int(np.count_nonzero(impostor))
                owner = (passed + count // 2) * team.count // max(1, impostor_pairs)
                is_own = min(owner, team.count - 1) == team.rank
                passed += count
                if is_own:
                    self._add_block(block, block.pairs(mated), impostor, count, pool)
                self._samples[block.group].add(block, impostor, count, is_own)
        self._tail.trim()
        for pile in (self._mated, self._tail):
            pile.finish()
        for later in team.collect(self):
            self._join(later)

    def finish(self) -> Scores:
        tail = self._tail
        highest = tail.finish()
        sample = np.concatenate([own.pairs for own in self._samples])
        return Scores(
            self._mated.finish(),
            highest.take(np.argsort(-highest["score"], kind="stable")),
            tail.floor,
            tail.capacity,
            sample[sample["score"] <= tail.floor],
            Histograms(self._groups, self._range, *self._bins),
            None if self._fixed is None else (self._fixed, self._above_fixed),
            self._pair_counts,
        )

    @property
    def _pair_counts(self) -> PairCounts | None:
        impostor, mated = self._by_person
        return PairCounts(mated, impostor) if mated.size else None

    def _add_block(
        self, block: Block, mated: Pairs, impostor: Mask, count: int, pool: Executor
    ) -> None:
        impostors = block.computed.select(impostor)
        binned = impostors.histograms(self._range, pool)
        self._mated.add(mated)
        if by_person := self._pair_counts:
            by_person.add(block, mated, impostor)
        self._tail.add_block(block, impostors, count)
        if self._fixed is not None:
            self._above_fixed[block.group] += impostors.count_from(self._fixed)
        self._bins[0, block.group] += sum(binned)
        self._bins[1, block.group] += count_bins(mated["score"], self._range)

    def _join(self, later: "Reduction") -> None:
        self._mated.add(later._mated.finish())
        self._tail.join(later._tail)
        for own, other in zip(self._samples, later._samples, strict=True):
            own.join(other)
        self._bins += later._bins
        self._by_person += later._by_person
        self._above_fixed += later._above_fixed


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
        self.capacity, self.floor = capacity, -np.inf

    def add_block(self, block: Block, impostors: Selection, count: int) -> None:
        if self.floor == -np.inf and count > self.capacity:
            self.floor = impostors.highest(self.capacity + 1)
        self.add(block.pairs(*impostors.above(self.floor)))
        if self._count > self.capacity * 3 // 2:
            self.trim()

    def join(self, later: "_Tail") -> None:
        self.floor = max(self.floor, later.floor)
        self.add(later.finish())
        self.trim()

    def trim(self) -> None:
        """Raise the floor to the highest score that does not fit."""
        pairs, self._count = self._room[: self._count], 0
        if len(pairs) > self.capacity:
            rank = -self.capacity - 1
            self.floor = max(self.floor, float(np.partition(pairs["score"], rank)[rank]))
        # They only move to the front, so the array does not grow under this view of it.
        for part in cached_parts(pairs):
            self.add(part.compress(part["score"] > self.floor))


class _Sample:
    """A bounded uniform sample of a group's impostor pairs, the same pairs for every model."""

    def __init__(self, group: int) -> None:
        self.pairs, self._chance = np.empty(0, PAIR), 1.0
        self._random = np.random.default_rng(group)

    def add(self, block: Block, impostor: Mask, count: int, is_own: bool) -> None:
        """Every rank draws the same pairs. Those of another rank's block get NaN for a score."""
        size = block.size
        while len(self.pairs) + self._chance * count > _SAMPLE_PER_GROUP:
            self.pairs = self.pairs[self._random.random(len(self.pairs)) < 0.5]
            self._chance /= 2
        positions = self._random.choice(size, self._random.binomial(size, self._chance), False)
        drawn = block.pairs(within(positions, impostor), None if is_own else np.nan)
        self.pairs = np.concatenate([self.pairs, drawn])

    def join(self, other: "_Sample") -> None:
        self.pairs["score"] = np.fmax(self.pairs["score"], other.pairs["score"])
