"""An indexed set of labelled face images. It holds no pixels, so it is cheap to send to workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from analysis.protocols.labels import Labels
from trainers import revisions
from trainers.data.images.encoded import EncodedImages
from trainers.identifiers import digest


class ImageSource(Protocol):
    def read(self, index: int, size: int) -> NDArray[np.uint8]:
        """An RGB image as [size, size, 3]."""


@dataclass(frozen=True, eq=False)
class ImageSet:
    source: ImageSource
    # Per image: its index in the source, and a hash of its content.
    rows: NDArray[np.intp]
    hashes: NDArray[np.uint64]
    labels: Labels
    synthetic: bool = False
    # Further labels per image, with NaN where there is none: yaw in degrees, and named classes.
    yaw: NDArray[np.floating] | None = None
    columns: Mapping[str, pd.Categorical] = field(default_factory=dict)
    # True where identities are merely numbered, so that another set's names say nothing of them.
    local_names: bool = False
    # From when the set was opened: what to tell the user, and the images left out by reason and
    # then by group.
    warnings: tuple[str, ...] = ()
    left_out: Mapping[str, Mapping[str, int]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, indices: NDArray[np.intp], size: int) -> NDArray[np.uint8]:
        return np.stack([self.source.read(int(row), size) for row in self.rows[indices]])

    def take(self, indices: NDArray[np.intp]) -> "ImageSet":
        return self._select(indices, self.labels.take(indices))

    def of_identities(self, identities: NDArray[np.intp]) -> "ImageSet":
        labels = self.labels
        chosen = np.zeros(len(labels.identity_names), bool)
        chosen[identities] = True
        kept = chosen[labels.identity]
        if labels.image_groups is not None or labels.strata is not None:
            return self.take(np.flatnonzero(kept))
        # Renumbering identities, not images, spares sorting a million of those.
        people = replace(labels, identity=np.arange(len(chosen), dtype=np.int32))
        identity = (chosen.cumsum(dtype=np.int32) - 1)[labels.identity[kept]]
        return self._select(kept, replace(people.take(np.flatnonzero(chosen)), identity=identity))

    def of_images(self, kept: NDArray[np.bool_]) -> "ImageSet":
        """Of a training set, with every identity keeping its number."""
        return self._select(kept, replace(self.labels, identity=self.labels.identity[kept]))

    def _select(self, images: NDArray[np.intp | np.bool_], labels: Labels) -> "ImageSet":
        return replace(
            self,
            rows=self.rows[images],
            hashes=self.hashes[images],
            labels=labels,
            yaw=None if self.yaw is None else self.yaw[images],
            columns={name: column[images] for name, column in self.columns.items()},
        )

    @property
    def unaltered(self) -> "ImageSet":
        """The set that this one's source alters, as occlusion does, or else this one."""
        return getattr(self.source, "original", self)

    def has_source_of(self, other: "ImageSet") -> bool:
        """Whether both were split from one reading of a data set."""
        return self.unaltered.source is other.unaltered.source

    def sample_files(self) -> list[Path]:
        """A machine that can read these has the set."""
        images = self.unaltered
        if not isinstance(images.source, EncodedImages):
            return []
        return [images.source.path(int(row)) for row in images.rows[[0, -1]]]

    @cached_property
    def pixels_id(self) -> str:
        """Identifies the images and their order, wherever the files lie."""
        content = digest(self.hashes.astype("<u8").tobytes())
        if self.synthetic:
            return content
        return revisions.revised(content, decoding=revisions.DECODING)

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the images and how they fall into identities and groups."""
        labels = self.labels
        parts = [
            array.astype("<i4").tobytes() for array in (labels.identity, labels.identity_groups)
        ]
        for name, array in ((b"image_groups", labels.image_groups), (b"strata", labels.strata)):
            if array is not None:
                parts += [name, array.astype("<i4").tobytes()]
        return digest(self.pixels_id, *parts)
