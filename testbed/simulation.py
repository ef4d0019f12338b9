"""Scores of imaginary recognisers, whose true error rates are known.

A score is a sum of Gaussian terms: its group's level, a term for each of its identities, one for
the two identities together, and its own. So errors cluster by identity. Models share a part of
each term, as models trained on the same data do, and each training seed moves the groups' levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from analysis.measures.band import band_measures
from analysis.measures.fairness import Array, differentials, spreads
from analysis.measures.metrics import OTHER_FMRS
from analysis.measures.rates import allowed_false_matches, measure
from analysis.measures.scores import Block, Scores, reduce_blocks, tail_capacity
from analysis.uncertainty.assessment import Assessment, assess
from analysis.uncertainty.resampling import resample

# Shares of an impostor score's variance: each identity, the two together, and the pair's own.
_IDENTITY, _TOGETHER, _OWN = 0.1, 0.25, 0.55
# A mated score's variance is half its identity's and half its own.
_SHARED_BY_MODELS = 0.7
_COSINE_PER_DEVIATION = 0.08


@dataclass(frozen=True)
class Method:
    # Each group's mean impostor and mated score, in standard deviations.
    impostor: Sequence[float]
    mated: Sequence[float]
    # How far a training seed moves each of those.
    seed_noise: float = 0.03
    # Each group's standard deviation of impostor scores, where it is not 1.
    spread: Sequence[float] | None = None

    def trained(self, random: np.random.Generator, *count: int) -> Array:
        """[..., 3, group]: the mean impostor score, the mean mated score, and `spread`."""
        levels = np.array([self.impostor, self.mated], float)
        levels = levels + self.seed_noise * random.standard_normal((*count, *levels.shape))
        spread = np.broadcast_to(self.spread or 1.0, (*count, 1, len(self.impostor)))
        return np.concatenate([levels, spread], axis=-2)

    def truth(self, fmr: float, weights: Array | None = None) -> dict[str, float]:
        """Each measure on endless identities, as a mean over seeds."""
        fmrs, fnmrs = true_rates(self.trained(np.random.default_rng(0), 1000), fmr, weights)
        found = {"tmr": 1 - fnmrs.mean(axis=-1), "fmr/A": fmrs[..., 0], "fnmr/A": fnmrs[..., 0]}
        found |= differentials(spreads(fmrs), spreads(fnmrs))
        return {name: float(rates.mean()) for name, rates in found.items()}


def true_rates(levels: Array, fmr: float, weights: Array | None = None) -> tuple[Array, Array]:
    """Each group's FMR and FNMR. `weights` are the groups' shares of the impostor pairs."""
    impostor, mated, spread = np.moveaxis(levels, -2, 0)
    threshold = impostor.mean(axis=-1, keepdims=True) - ndtri(fmr)
    for _ in range(15):
        reached = np.average(ndtr((impostor - threshold) / spread), -1, weights)[..., None]
        threshold = threshold + ndtri(reached) - ndtri(fmr)
    return ndtr((impostor - threshold) / spread), ndtr(threshold - mated)


@dataclass(frozen=True)
class People:
    """A test set: all pairs within each, or a list with this many of each kind."""

    seed: int
    groups: int = 4
    identities: int = 40
    images: int = 4
    listed: int | None = None
    # The identities of the last group, if it is smaller than the others.
    last_identities: int | None = None

    @property
    def weights(self) -> Array:
        """Each group's number of impostor pairs."""
        return (self._kept & (self._pairs[0] != self._pairs[1])).sum(axis=1)

    def assess(
        self, levels: Array, random: np.random.Generator, fmr: float, fixed: float | None = None
    ) -> Assessment:
        return assess(self.scores(levels, random, fmr, fixed), fmr, {}, identified=True)

    def resample(self, levels: Array, random: np.random.Generator, fmr: float) -> Assessment:
        """As `assess`, in half the time: without the single model's intervals and fair levels."""
        scores = self.scores(levels, random, fmr)
        measures = {k: v for k, v in measure(scores, fmr).items() if k not in OTHER_FMRS}
        drawn = resample(scores, fmr, measures | band_measures(scores.histograms, fmr), {})
        return Assessment(measures, {}, {}, drawn.deviations, scores.histograms, fmr, True, 0)

    def scores(
        self, levels: Array, random: np.random.Generator, fmr: float, fixed: float | None = None
    ) -> Scores:
        left, right = self._pairs
        noise = np.sqrt(_SHARED_BY_MODELS) * self._shared_noise
        noise += np.sqrt(1 - _SHARED_BY_MODELS) * self._noise(random)
        noise *= np.where(left == right, 1, levels[2, :, None])
        scores = _COSINE_PER_DEVIATION * (levels[(left == right).astype(int)].T + noise)
        blocks = [
            Block(group, own[kept], *(self._pairs[:, kept] + group * self.identities))
            for group, (own, kept) in enumerate(zip(scores, self._kept, strict=True))
        ]
        budget = allowed_false_matches(fmr, int(self.weights.sum()))
        names = [chr(ord("A") + group) for group in range(self.groups)]
        return reduce_blocks(blocks, names, tail_capacity(budget), fixed_threshold=fixed)

    @cached_property
    def _pairs(self) -> NDArray[np.int64]:
        if self.listed is None:
            return np.array(np.triu_indices(self.identities * self.images, 1)) // self.images
        random = np.random.default_rng(self.seed)
        left = random.integers(self.identities, size=2 * self.listed)
        apart = random.integers(1, self.identities, len(left)) * (np.arange(len(left)) % 2)
        return np.sort([left, (left + apart) % self.identities], axis=0)

    @cached_property
    def _kept(self) -> NDArray[np.bool_]:
        """[group, pair]"""
        sizes = [self.identities] * (self.groups - 1) + [self.last_identities or self.identities]
        return self._pairs.max(axis=0) < np.array(sizes)[:, None]

    @cached_property
    def _shared_noise(self) -> Array:
        return self._noise(np.random.default_rng([self.seed, 1]))

    def _noise(self, random: np.random.Generator) -> Array:
        """[group, pair]"""
        left, right = self._pairs
        couples, couple = np.unique(left * self.identities + right, return_inverse=True)
        identity, together, own = (
            random.standard_normal((self.groups, count))
            for count in (self.identities, len(couples), len(left))
        )
        impostor = np.sqrt(_IDENTITY) * (identity[:, left] + identity[:, right])
        impostor += np.sqrt(_TOGETHER) * together[:, couple] + np.sqrt(_OWN) * own
        return np.where(left == right, np.sqrt(0.5) * (together[:, couple] + own), impostor)
