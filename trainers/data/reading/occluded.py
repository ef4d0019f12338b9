"""An occluded variant of any scored set, in the manner of OC-LFW."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from trainers import revisions
from trainers.data.image_set import ImageSet, ImageSource
from trainers.data.images.alignment import SIDE
from trainers.data.variations import OCCLUSION_SIDES
from trainers.identifiers import digest, random_stream


class OcclusionSettings(BaseModel):
    """The long form of a scored set's `occlude` key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    sizes: tuple[Annotated[int, Field(ge=1, le=SIDE)], ...] = Field(OCCLUSION_SIDES, min_length=1)
    """The sides of the square, in pixels of a 112-pixel crop. Each image gets one at random."""
    seed: NonNegativeInt = 0
    """Picks each square's size and position."""


@dataclass(frozen=True, eq=False)
class _Occluded:
    """An image source that reads another set and blacks out a square in each image."""

    original: ImageSet
    settings: OcclusionSettings

    def read(self, index: int, size: int) -> NDArray[np.uint8]:
        # Seed by content, so that an image gets the same square in every pair and protocol.
        draws = random_stream("occlude", self.settings.seed, int(self.original.hashes[index]))
        choice, *position = draws.random(3)
        sizes = self.settings.sizes
        side = max(1, round(sizes[int(choice * len(sizes))] * size / SIDE))
        top, left = (int(share * (size - side + 1)) for share in position)
        pixels = self.original.read(np.array([index]), size)[0]
        pixels[top : top + side, left : left + side] = 0
        return pixels


def occlude(images: ImageSet, settings: OcclusionSettings) -> ImageSet:
    """The same images in the same order, each with one black square at a seeded place."""
    source: ImageSource = _Occluded(images, settings)
    mark = np.uint64(int(digest("occlude", revisions.OCCLUSION, settings.model_dump()), 16))
    return replace(images, source=source, rows=np.arange(len(images)), hashes=images.hashes ^ mark)
