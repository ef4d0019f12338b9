"""Who is in each image of a data set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

# The name of the one group of a set that has none.
UNGROUPED = "all"
# Between the classes of a crossing, as in `Asian/Female`.
CROSSING = "/"
# Indices of images.
Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Labels:
    """The identity and demographic group of each image, as indices into lists of names."""

    # Per image, an index into `identity_names`.
    identity: NDArray[np.int32]
    identity_names: tuple[str, ...]
    # Per identity, an index into `group_names`. A set without groups has a single one.
    identity_groups: NDArray[np.int32]
    group_names: tuple[str, ...]
    # Per image, where an identity's images fall into several groups. Only scored sets have it,
    # and `identity_groups` then holds the group of each identity's first image.
    image_groups: NDArray[np.int32] | None = None
    # Per image, a class that both images of a pair must share, besides their group.
    strata: NDArray[np.int32] | None = None
    # False where the source names nobody, and the identities only say which pairs are mated.
    identified: bool = True

    @cached_property
    def group(self) -> NDArray[np.int32]:
        if self.image_groups is not None:
            return self.image_groups
        return self.identity_groups[self.identity]

    @cached_property
    def identity_sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.identity, minlength=len(self.identity_names))

    def take(self, images: Rows) -> "Labels":
        """The labels of some images, renumbered so that no identity or group is empty."""
        identities, first, identity = np.unique(
            self.identity[images], return_index=True, return_inverse=True
        )
        groups, group = np.unique(self.group[images], return_inverse=True)
        return Labels(
            identity.astype(np.int32),
            tuple(self.identity_names[index] for index in identities),
            group[first].astype(np.int32),
            tuple(self.group_names[index] for index in groups),
            None if self.image_groups is None else group.astype(np.int32),
            None if self.strata is None else self.strata[images],
            self.identified,
        )


def ranks_within(classes: NDArray[np.integer], keys: NDArray[np.number]) -> Rows:
    """Each item's place, from 0, among those of its class when they are ordered by `keys`."""
    order = np.lexsort((keys, classes))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return ranks
