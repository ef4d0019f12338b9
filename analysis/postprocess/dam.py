"""Our stand-in for DAM: discount scores where other identities lie close."""

import numpy as np
from pydantic import Field

from analysis.postprocess.base import Needs, PostProcessor
from analysis.postprocess.cohort import Cohort, Floats
from analysis.postprocess.cross_fit import PairMap
from analysis.protocols.labels import Rows

_CHUNK = 1024


class DAMLike(PostProcessor):
    """Discounts a score where the cohort is dense around either image.

    Paper: Liu et al., 2021, which the MvCoM paper compares with as DAM.

        A(x) = mean of exp(s cos(x, c)) over the k cohort images c nearest to x
        score = log(exp(s S) (1 / A(a) + 1 / A(b))) / s

    S is the cosine of the pair a, b. The logarithm keeps the order of pairs, and gives units of
    cosine. Our stand-in: it has not been checked against DAM's paper or code, so do not report it
    as DAM.
    """

    name = "dam_like"
    # Lower than the other methods', because every scored image is compared with the whole cohort.
    cohort_limit = 5_000

    neighbours: int = Field(10, ge=1)
    """k, the number of nearest cohort images."""
    scale: float = Field(16.0, ge=0.01, le=256)
    """s. The larger it is, the more the very nearest images dominate A."""

    @property
    def needs(self) -> Needs:
        return Needs(identities=4)

    def fit(self, cohort: Cohort, scored: Cohort, fmr: float) -> PairMap:
        count = min(self.neighbours, len(cohort.unit))
        sparsity = np.empty(len(scored.unit))
        for start in range(0, len(sparsity), _CHUNK):
            part = slice(start, start + _CHUNK)
            closest = np.partition(scored.unit[part] @ cohort.unit.T, -count, axis=1)[:, -count:]
            sparsity[part] = 1 / np.exp(self.scale * closest.astype(np.float64)).mean(axis=1)

        def pair_map(scores: Floats, left: Rows, right: Rows) -> Floats:
            return scores + np.log(sparsity[left] + sparsity[right]) / self.scale

        return pair_map
