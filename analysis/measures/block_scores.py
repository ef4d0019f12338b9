"""What is asked of a block's scores, so that they can stay on the device that computed them.

Positions count through the flattened block. `trainers/device_scores.py` answers the same questions
with torch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.measures.histograms import ScoreRange, count_bins

Floats = NDArray[np.floating]
Positions = NDArray[np.intp]
# Some entries of a block. None stands for all of them.
Mask = NDArray[np.bool_] | None
# So many scores stay in the processor's cache from one step to the next.
_CACHED = 1 << 17


class Selection(ABC):
    """Some of a block's scores: those of its impostor pairs."""

    @abstractmethod
    def histograms(self, score_range: ScoreRange, pool: Executor) -> Iterable[NDArray[np.int64]]:
        """Parts that add up to their `count_bins`. The pool may still be working on them."""

    @abstractmethod
    def count_from(self, threshold: float) -> int:
        """How many reach the threshold, which is not rounded to the scores' precision."""

    @abstractmethod
    def highest(self, place: int) -> float:
        """The score at this place from the top, where the highest is at 1."""

    @abstractmethod
    def above(self, floor: float) -> tuple[Positions, Floats]:
        """The rising positions, and the scores, of those above one of the scores or -inf."""


class BlockScores(ABC):
    """The scores of one block, wherever they lie. Only `whole` returns them all."""

    @abstractmethod
    def whole(self) -> Floats: ...

    @abstractmethod
    def take(self, positions: Positions) -> Floats: ...

    @abstractmethod
    def part(self, positions: Positions) -> "BlockScores":
        """As `take`, but they stay where they are."""

    @abstractmethod
    def row_maxima(self) -> Floats: ...

    @abstractmethod
    def select(self, mask: Mask) -> Selection: ...


@dataclass(frozen=True)
class Pending:
    """Scores that are computed when they are first read, so that a worker can skip a block."""

    shape: tuple[int, ...]
    compute: Callable[[], Floats | BlockScores]


def as_block_scores(scores: Floats | BlockScores | Pending) -> BlockScores:
    scores = scores.compute() if isinstance(scores, Pending) else scores
    return scores if isinstance(scores, BlockScores) else _InMemory(scores)


def cached_parts(array: NDArray[Any]) -> list[NDArray[Any]]:
    return [array[start : start + _CACHED] for start in range(0, len(array), _CACHED)]


class _InMemory(BlockScores):
    def __init__(self, scores: Floats) -> None:
        self._scores = scores

    def whole(self) -> Floats:
        return self._scores

    def take(self, positions: Positions) -> Floats:
        return self._scores.take(positions)

    def part(self, positions: Positions) -> BlockScores:
        return _InMemory(self.take(positions))

    def row_maxima(self) -> Floats:
        return self._scores.max(axis=1)

    def select(self, mask: Mask) -> Selection:
        return _SelectionInMemory(self._scores, mask)


class _SelectionInMemory(Selection):
    def __init__(self, scores: Floats, mask: Mask) -> None:
        self._scores, self._mask = scores, mask
        self._chosen = scores.ravel() if mask is None else scores[mask]

    def histograms(self, score_range: ScoreRange, pool: Executor) -> Iterable[NDArray[np.int64]]:
        # Large histograms are built in threads, so that they do not delay the next matmul.
        each = pool.map if len(self._chosen) > _CACHED else map
        return each(count_bins, cached_parts(self._chosen), repeat(score_range))

    def count_from(self, threshold: float) -> int:
        return int(np.count_nonzero(self._chosen >= np.float64(threshold)))

    def highest(self, place: int) -> float:
        return float(np.partition(self._chosen, -place)[-place])

    def above(self, floor: float) -> tuple[Positions, Floats]:
        positions = within(np.flatnonzero(self._scores > floor), self._mask)
        return positions, self._scores.take(positions)


def within(positions: Positions, mask: Mask) -> Positions:
    return positions if mask is None else positions[mask.ravel()[positions]]
