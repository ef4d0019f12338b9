"""The identities that a post-processor is fitted on."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from analysis.protocols.labels import Labels, Rows, ranks_within

Floats = NDArray[np.floating]

# The images kept per identity when a cohort is subsampled, to leave room for more identities.
IMAGES_PER_IDENTITY = 10


@dataclass(frozen=True)
class Cohort:
    """Unit embeddings with their labels: a set that is fitted on, or one that is scored."""

    unit: Floats
    labels: Labels

    def take(self, rows: Rows) -> "Cohort":
        return Cohort(self.unit[rows], self.labels.take(rows))


def limit_rows(labels: Labels, rows: Rows, limit: int) -> Rows:
    """At most `limit` of the rows: all if they fit, else identities from each group in turn."""
    if len(rows) <= limit:
        return rows
    random = np.random.default_rng(0)
    # An identity whose images fall into several groups is drawn separately in each.
    pairs = np.stack([labels.group[rows], labels.identity[rows]], axis=1)
    members, member = np.unique(pairs, axis=0, return_inverse=True)
    member = member.ravel()
    sizes = np.bincount(member).clip(max=IMAGES_PER_IDENTITY)
    order = np.argsort(ranks_within(members[:, 0], random.random(len(members))), kind="stable")
    drawn = order[sizes[order].cumsum() <= limit]
    is_early = ranks_within(member, random.random(len(member))) < IMAGES_PER_IDENTITY
    return rows[np.isin(member, drawn) & is_early]


def rows_by_group(cohort: Labels, scored: Labels) -> list[Rows]:
    """For each scored group, the cohort's rows of the group with that name, in any letter case.

    A set with a single group that the cohort lacks, as one without groups has, gets all rows.
    """
    names = np.array([name.casefold() for name in cohort.group_names], dtype=object)
    rows = [np.flatnonzero((names == name.casefold())[cohort.group]) for name in scored.group_names]
    if len(rows) == 1 and not len(rows[0]):
        return [np.arange(len(cohort.identity))]
    return rows


def count_identities(identity: NDArray[np.integer]) -> tuple[int, int]:
    """How many identities, and how many mated pairs, these images have."""
    sizes = np.unique(identity, return_counts=True)[1]
    return len(sizes), int((sizes * (sizes - 1) // 2).sum())
