"""A bounded, repeatable sample of a set's pairs."""

from dataclasses import dataclass

import numpy as np

from analysis.postprocess.cohort import Cohort, Floats
from analysis.protocols.labels import Rows

# Of each kind, mated and impostor.
PAIR_LIMIT = 250_000
_CHUNK = 1024


@dataclass(frozen=True)
class PairSample:
    """Pairs' cosines, and the rows of their two images."""

    scores: Floats
    left: Rows
    right: Rows


def sample_pairs(
    cohort: Cohort, limit: int = PAIR_LIMIT, across_groups: bool = False
) -> tuple[PairSample, PairSample]:
    """Mated and impostor pairs: all of a kind, or `limit` of them drawn uniformly."""
    labels = cohort.labels
    group = np.zeros_like(labels.group) if across_groups else labels.group
    keys = group.astype(np.int64) * len(labels.identity_names) + labels.identity
    order = np.argsort(keys, kind="stable")
    # In this order an image's later partners are two runs: its mates, then the rest of its group.
    identity_end, group_end = (
        np.searchsorted(key[order], key[order], side="right") for key in (keys, group)
    )

    def draw(start: Rows, end: Rows) -> PairSample:
        ends = (end - start).cumsum()
        total = int(ends[-1])
        chosen = np.sort(np.random.default_rng(0).choice(total, min(total, limit), replace=False))
        first = np.searchsorted(ends, chosen, side="right")
        left, right = order[first], order[end[first] - (ends[first] - chosen)]
        scores = np.empty(len(chosen))
        for offset in range(0, len(chosen), _CHUNK):
            part = slice(offset, offset + _CHUNK)
            scores[part] = np.einsum("ij,ij->i", cohort.unit[left[part]], cohort.unit[right[part]])
        return PairSample(scores, left, right)

    return draw(np.arange(len(order)) + 1, identity_end), draw(identity_end, group_end)
