"""After DAM (Liu et al., 2021): discount scores where other identities lie close.

The formula has not been checked against the authors' paper or code, hence the name.
"""

import numpy as np
from pydantic import Field

from analysis.postprocess.base import Needs, PostProcessor
from analysis.postprocess.cohort import Cohort, Floats
from analysis.postprocess.cross_fit import PairMap
from analysis.protocols.labels import Rows

_CHUNK = 1024


class DAMLike(PostProcessor):
    """Discounts a score where the cohort crowds around either image."""

    name = "dam_like"
    # Every scored image is compared with all of them.
    cohort_limit = 5_000

    neighbours: int = Field(10, ge=1)
    scale: float = Field(16.0, ge=0.01, le=256)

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
            # The logarithm of the score over the scale, which is in units of cosine.
            return scores + np.log(sparsity[left] + sparsity[right]) / self.scale

        return pair_map
