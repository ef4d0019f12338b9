"""The AdaFace head."""

import math

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context
from trainers.heads.base import MarginHead

_EPSILON = 1e-3


class AdaFace(MarginHead):
    """Adapts the margin to the embedding's norm, which stands in for image quality.

    Paper: Kim et al., "AdaFace: Quality Adaptive Margin for Face Recognition", CVPR 2022.

        z = clip(h (|f| - mean) / std, -1, 1)
        target logit = s (cos(θ - m z) - m (1 + z))

    |f| is the embedding's norm, detached and capped at 100. Its mean and std are moving averages
    over batches. Follows the authors' code.
    """

    name = "adaface"

    class Settings(MarginHead.Settings):
        margin: float = Field(0.4, ge=0, le=1.5)
        """m, the size of both the angular and the additive margin."""
        concentration: float = Field(0.333, ge=0)
        """h, which scales the standardised norm before it is clipped."""
        momentum: float = Field(0.01, gt=0, le=1)
        """The weight of each new batch in the moving mean and std of the norm."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.register_buffer("norm_mean", torch.tensor(20.0))
        self.register_buffer("norm_std", torch.tensor(100.0))

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        norms, mean, std = self._norm_statistics(features)
        quality = (self.concentration * (norms - mean) / (std + _EPSILON)).clamp(-1, 1)
        angle = (cosine.acos() - self.margin * quality).clamp(_EPSILON, math.pi - _EPSILON)
        return angle.cos() - self.margin * (1 + quality)

    def after_step(self, features: Tensor, batch: Batch) -> None:
        _, mean, std = self._norm_statistics(features)
        self.norm_mean.copy_(mean)
        self.norm_std.copy_(std)

    def _norm_statistics(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """This batch's norms, and their moving mean and std with this batch included."""
        norms = features.detach().norm(dim=1).clamp(_EPSILON, 100)
        mean = self.norm_mean + self.momentum * (norms.mean() - self.norm_mean)
        std = self.norm_std + self.momentum * (norms.std() - self.norm_std)
        return norms, mean, std
