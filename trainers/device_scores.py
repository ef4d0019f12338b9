"""Scores blocks of pairs on a GPU, and copies back only what is kept of them.

That is their histograms, the mated pairs, a sample, and the impostor pairs that reach the tail.
"""

from collections.abc import Iterable
from concurrent.futures import Executor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from analysis.measures.block_scores import BlockScores, Floats, Mask, Positions, Selection
from analysis.measures.histograms import BINS, ScoreRange
from analysis.protocols.base import BlockScorer, Embeddings, numpy_scorer
from trainers.worker import Worker


def block_scorer(worker: Worker) -> BlockScorer:
    """NumPy on a CPU, and torch beside a GPU."""
    return numpy_scorer if worker.device.type == "cpu" else torch_scorer(worker)


def torch_scorer(worker: Worker) -> BlockScorer:
    """Computes blocks of cosines by a float32 matmul on the worker's device."""

    def on_device(left: Embeddings, right: Embeddings) -> BlockScores:
        rows, columns = (torch.from_numpy(side).to(worker.device) for side in (left, right))
        worker.pulse.blocks += 1
        return _OnDevice(rows @ columns.T)

    return on_device


class _OnDevice(BlockScores):
    def __init__(self, scores: Tensor) -> None:
        self._scores = scores

    def whole(self) -> Floats:
        return self._scores.cpu().numpy()

    def take(self, positions: Positions) -> Floats:
        return self.part(positions).whole()

    def part(self, positions: Positions) -> BlockScores:
        return _OnDevice(self._scores.take(torch.from_numpy(positions).to(self._scores.device)))

    def row_maxima(self) -> Floats:
        return self._scores.amax(dim=1).cpu().numpy()

    def select(self, mask: Mask) -> Selection:
        return _SelectionOnDevice(self._scores, mask)


class _SelectionOnDevice(Selection):
    def __init__(self, scores: Tensor, mask: Mask) -> None:
        self._scores = scores.ravel()
        self._mask = None if mask is None else torch.from_numpy(mask).to(scores.device).ravel()
        self._chosen = self._scores if self._mask is None else self._scores[self._mask]

    def histograms(self, score_range: ScoreRange, pool: Executor) -> Iterable[NDArray[np.int64]]:
        # The same operations as in `count_bins`, so that a score at a bin's edge rounds alike.
        low, high = score_range
        bins = ((self._chosen - low) * (BINS / (high - low))).clamp_(0, BINS - 1).int()
        return [bins.bincount(minlength=BINS).cpu().numpy()]

    def count_from(self, threshold: float) -> int:
        return int((self._chosen.double() >= threshold).count_nonzero())

    def highest(self, place: int) -> float:
        return float(self._chosen.topk(place, sorted=False).values.min())

    def above(self, floor: float) -> tuple[Positions, Floats]:
        is_above = self._scores > floor
        if self._mask is not None:
            is_above &= self._mask
        positions = is_above.nonzero()[:, 0]
        # A block has far fewer than 2**31 entries, so half the bytes will do.
        copied = positions.int().cpu().numpy().astype(np.intp)
        return copied, self._scores[positions].cpu().numpy()
