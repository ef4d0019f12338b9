"""Augmentations, applied to whole batches on the device with fixed shapes."""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.component import Component, Context
from trainers.data.images.alignment import SIDE
from trainers.data.variations import OCCLUSION_SIDES


class Augmentation(Component, nn.Module):
    """Changes each image of a batch by a random level, which also serves as a variation label."""

    level_names: ClassVar[tuple[str, ...]] = ("none", "applied")
    """The first level leaves the image unchanged. The others are equally likely."""

    class Settings(Component.Settings):
        probability: float = Field(0.3, ge=0, le=1)
        """The chance that an image is changed."""

    def level(self, draw: Tensor, evenly: bool = False) -> Tensor:
        """Levels from uniform draws in [0, 1). `evenly` makes the first as likely as any other."""
        strengths = len(self.level_names) - 1
        probability = strengths / (strengths + 1) if evenly else self.settings.probability
        applied = 1 + (draw / max(probability, 1e-12) * strengths).clamp(max=strengths - 1)
        return torch.where(draw < probability, applied.long(), 0)

    def forward(self, images: Tensor, level: Tensor, position: Tensor) -> Tensor:
        """Images [B, 3, S, S] in [-1, 1]. `position` [B, 2] holds further uniform draws."""
        raise NotImplementedError


class Flip(Augmentation):
    """Mirrors the image."""

    name = "flip"

    class Settings(Augmentation.Settings):
        probability: float = Field(0.5, ge=0, le=1)

    def forward(self, images: Tensor, level: Tensor, position: Tensor) -> Tensor:
        return torch.where(level.bool()[:, None, None, None], images.flip(3), images)


class Shift(Augmentation):
    """Moves the image by whole pixels, repeating its edge."""

    name = "shift"

    class Settings(Augmentation.Settings):
        probability: float = Field(1.0, ge=0, le=1)
        extent: float = Field(0.0625, gt=0, le=0.5)
        """The largest shift along each axis, as a share of the image size. At least one pixel."""

    def forward(self, images: Tensor, level: Tensor, position: Tensor) -> Tensor:
        size = self.context.image_size
        reach = max(1, round(self.settings.extent * size))
        offset = ((position * (2 * reach + 1)).long() - reach) * level[:, None]
        source = (torch.arange(size, device=images.device) + offset[..., None]).clamp(0, size - 1)
        moved = images.gather(2, source[:, 0, None, :, None].expand_as(images))
        return moved.gather(3, source[:, 1, None, None, :].expand_as(images))


class Blur(Augmentation):
    """Gaussian blur with MvCoM's kernels of 3, 7, 11 or 15 pixels.

    The sizes are for 112-pixel images, and are scaled to the run's. The size that an image gets is
    its label for the variation `blur`.
    """

    name = "blur"
    kernel_sizes = (3, 7, 11, 15)
    level_names = ("none", *map(str, kernel_sizes))
    matrices: Tensor

    def __init__(self, settings: Augmentation.Settings, context: Context) -> None:
        super().__init__(settings, context)
        pixels = torch.arange(context.image_size)
        distance = (pixels[:, None] - pixels) * (SIDE / context.image_size)
        # The deviation that OpenCV derives from a kernel's size.
        sigmas = [0.3 * ((kernel - 1) / 2 - 1) + 0.8 for kernel in self.kernel_sizes]
        blurs = [(-0.5 * (distance / sigma) ** 2).softmax(1) for sigma in sigmas]
        matrices = torch.stack([torch.eye(context.image_size), *blurs])
        self.register_buffer("matrices", matrices, persistent=False)

    def forward(self, images: Tensor, level: Tensor, position: Tensor) -> Tensor:
        # A batched matmul, unlike a convolution, lets each sample have its own kernel.
        matrix = self.matrices[level, None].to(images.dtype)
        return matrix @ images @ matrix.mT


class Occlusion(Augmentation):
    """A black square of 5, 11, 17, 23 or 29 pixels at a random place, as in MvCoM.

    The sizes are for 112-pixel images, and are scaled to the run's. The size that an image gets is
    its label for the variation `occlusion`.
    """

    name = "occlusion"
    level_names = ("none", *map(str, OCCLUSION_SIDES))
    sides: Tensor

    def __init__(self, settings: Augmentation.Settings, context: Context) -> None:
        super().__init__(settings, context)
        scale = context.image_size / SIDE
        sides = [0, *(max(1, round(size * scale)) for size in OCCLUSION_SIDES)]
        self.register_buffer("sides", torch.tensor(sides), persistent=False)

    def forward(self, images: Tensor, level: Tensor, position: Tensor) -> Tensor:
        size, side = self.context.image_size, self.sides[level, None, None]
        start = (position[..., None] * (size - side + 1)).long()
        pixels = torch.arange(size, device=images.device)
        covered = (pixels >= start) & (pixels < start + side)
        return images.masked_fill(covered[:, 0, None, :, None] & covered[:, 1, None, None, :], -1)
