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

from analysis.measures.fairness import Array, differentials, spreads
from analysis.measures.rates import allowed_false_matches
from analysis.measures.scores import Block, Scores, reduce_blocks, tail_capacity
from analysis.uncertainty.assessment import Assessment, assess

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

    def trained(self, random: np.random.Generator, *count: int) -> Array:
        """[..., kind, group]"""
        levels = np.array([self.impostor, self.mated], float)
        return levels + self.seed_noise * random.standard_normal((*count, *levels.shape))

    def truth(self, fmr: float) -> dict[str, float]:
        """Each measure on endless identities, as a mean over seeds."""
        levels = self.trained(np.random.default_rng(0), 4000)
        return {name: float(rates.mean()) for name, rates in true_measures(levels, fmr).items()}


def true_measures(levels: Array, fmr: float) -> dict[str, Array]:
    impostor, mated = levels[..., 0, :], levels[..., 1, :]
    threshold = impostor.mean(axis=-1, keepdims=True) - ndtri(fmr)
    for _ in range(30):
        reached = ndtr(impostor - threshold).mean(axis=-1, keepdims=True)
        threshold = threshold + ndtri(reached) - ndtri(fmr)
    fmrs, fnmrs = ndtr(impostor - threshold), ndtr(threshold - mated)
    found = {"tmr": 1 - fnmrs.mean(axis=-1), "fmr/A": fmrs[..., 0], "fnmr/A": fnmrs[..., 0]}
    return found | differentials(spreads(fmrs), spreads(fnmrs))


@dataclass(frozen=True)
class People:
    """A test set of equal groups: all pairs within each, or a list with this many of each kind."""

    seed: int
    groups: int = 4
    identities: int = 40
    images: int = 4
    listed: int | None = None

    def assess(
        self, levels: Array, random: np.random.Generator, fmr: float, fixed: float | None = None
    ) -> Assessment:
        return assess(self.scores(levels, random, fmr, fixed), fmr, {}, identified=True)

    def scores(
        self, levels: Array, random: np.random.Generator, fmr: float, fixed: float | None = None
    ) -> Scores:
        left, right = self._pairs
        noise = np.sqrt(_SHARED_BY_MODELS) * self._shared_noise
        noise += np.sqrt(1 - _SHARED_BY_MODELS) * self._noise(random)
        scores = _COSINE_PER_DEVIATION * (levels[(left == right).astype(int)].T + noise)
        blocks = [
            Block(group, own, left + group * self.identities, right + group * self.identities)
            for group, own in enumerate(scores)
        ]
        budget = allowed_false_matches(fmr, self.groups * int((left != right).sum()))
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
