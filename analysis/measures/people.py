"""Rates in which every person counts equally, however many pairs they are in.

All pairs weigh a person by the square of their images, so one much-photographed person can decide
a group's rate. A *people* rate is the mean of each person's own rate: their errors over their pairs
of that kind. Someone who is in several groups counts once in each.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from analysis.measures.fairness import Array, spreads
from analysis.measures.metrics import IDENTITIES, PEOPLE, TOP_SHARE, Measures, group_column
from analysis.measures.scores import PairCounts, Pairs, Scores

# From this share of a group's mated pairs in one person's hands, weighting people equally steadies
# a difference in FNMR. Below it nothing is gained: see `benchmarks/person_weights.py`.
LARGE_SHARE = 0.1


def steadier_column(runs: Sequence[Measures], column: str) -> str:
    """The column by which to compare these runs, which are all on one data set.

    It is the people-weighted form of a TMR, FNMR or FND where one person holds a large share of
    the mated pairs and every run has that form. The share is the same for every model, so no
    result decides the choice. FMRs gain too little to change.
    """
    if column.partition("/")[0] not in ("tmr", "fnmr", "fnd"):
        return column
    if not runs or any(measures.get(PEOPLE + column) is None for measures in runs):
        return column
    shares = (value or 0 for name, value in runs[0].items() if name.startswith(TOP_SHARE))
    return PEOPLE + column if max(shares, default=0) >= LARGE_SHARE else column


def person_weights(pairs: Pairs, counts: NDArray[np.int64]) -> Array:
    """Weights under which each person's pairs add up to 1. `counts` are theirs, as [group, person].

    An impostor pair belongs to both its people, and so has the sum of their two weights.
    """
    group, left, right = pairs["group"], pairs["left"], pairs["right"]
    return 1 / counts[group, left] + (left != right) / counts[group, right]


def people_measures(scores: Scores, threshold: float) -> Measures:
    """`people_tmr` and the like, and how the pairs are shared out. Empty if nobody is named."""
    if (counts := scores.by_person) is None:
        return {}
    false_matches = scores.tail[: np.count_nonzero(scores.tail["score"] >= threshold)]
    misses = scores.mated[scores.mated["score"] < threshold]
    found: dict[str, float] = {}
    for rate, differential, errors, pairs in (
        ("fmr", "fpd", false_matches, counts.impostor),
        ("fnmr", "fnd", misses, counts.mated),
    ):
        summed = np.bincount(errors["group"], person_weights(errors, pairs), len(scores.groups))
        people = np.count_nonzero(pairs, axis=1)
        # Rounding can take a sum of weights just past the number of people.
        rated: Array = np.minimum(summed, people, dtype=float)
        if rate == "fmr" and threshold <= scores.tail_floor:
            # A threshold that was given can lie below the impostor pairs that were kept.
            rated = np.full(len(people), np.nan)
        found |= _shares(PEOPLE + rate, rated, people, scores.groups)
        found[PEOPLE + differential] = float(
            spreads(rated[people > 0] / people[people > 0])["gini"]
        )
    found[f"{PEOPLE}tmr"] = 1 - found[f"{PEOPLE}fnmr"]
    defined = {name: None if np.isnan(value) else value for name, value in found.items()}
    return defined | _make_up(counts, scores.groups)


def _shares(
    name: str, parts: Array, wholes: NDArray[np.int64], groups: tuple[str, ...]
) -> dict[str, float]:
    with np.errstate(invalid="ignore"):
        found = {name: float(parts.sum() / wholes.sum())}
        own = (parts / wholes).tolist()
    if len(groups) > 1:
        found |= {group_column(name, group): v for group, v in zip(groups, own, strict=True)}
    return found


def _make_up(counts: PairCounts, groups: tuple[str, ...]) -> Measures:
    """The number of people, and the largest share of the mated pairs that one of them holds."""

    def of(mated: NDArray[np.int64], impostor: NDArray[np.int64]) -> Measures:
        return {
            IDENTITIES: int(np.count_nonzero(mated + impostor)),
            TOP_SHARE: float(mated.max() / mated.sum()) if mated.any() else None,
        }

    found = of(counts.mated.sum(axis=0), counts.impostor.sum(axis=0))
    if len(groups) > 1:
        for group, mated, impostor in zip(groups, counts.mated, counts.impostor, strict=True):
            found |= {group_column(name, group): v for name, v in of(mated, impostor).items()}
    return found
