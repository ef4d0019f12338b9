"""Who is in each image of a data set."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Labels:
    # Per image, an index into `identity_names`.
    identity: NDArray[np.int32]
    identity_names: tuple[str, ...]
    # Per identity, an index into `group_names`. A set without groups has a single one.
    identity_groups: NDArray[np.int32]
    group_names: tuple[str, ...]

    @cached_property
    def group(self) -> NDArray[np.int32]:
        return self.identity_groups[self.identity]

    @cached_property
    def identity_sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.identity, minlength=len(self.identity_names))

    def take(self, images: NDArray[np.intp]) -> "Labels":
        """The labels of some images, renumbered so that no identity or group is empty."""
        identities, identity = np.unique(self.identity[images], return_inverse=True)
        groups, identity_groups = np.unique(self.identity_groups[identities], return_inverse=True)
        return Labels(
            identity.astype(np.int32),
            tuple(self.identity_names[index] for index in identities),
            identity_groups.astype(np.int32),
            tuple(self.group_names[index] for index in groups),
        )
