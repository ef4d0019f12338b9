"""The MagFace head."""

from collections.abc import Iterator

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context, Problem
from trainers.heads.base import MarginHead


class MagFace(MarginHead):
    """An angular margin that grows with the embedding's norm, and a reward for a large norm.

    Paper: Meng et al., "MagFace: A Universal Representation for Face Recognition and Quality
    Assessment", CVPR 2021.

        a = clip(|f|, l_a, u_a)
        m = l_m + (u_m - l_m) (a - l_a) / (u_a - l_a)
        target logit = s cos(θ + m) if cos θ > 0, otherwise s cos θ
        loss = cross-entropy + λ_g (a / u_a^2 + 1 / a)

    |f| is the embedding's norm. The default bounds on it suit 512 dimensions. Follows the authors'
    code.
    """

    name = "magface"

    class Settings(MarginHead.Settings):
        low_norm: float = Field(10.0, gt=0)
        """l_a, the lower bound on the norm."""
        high_norm: float = Field(110.0, gt=0)
        """u_a, the upper bound on the norm."""
        low_margin: float = Field(0.45, ge=0, le=1.5)
        """l_m, the angular margin at `low_norm`, in radians."""
        high_margin: float = Field(0.8, ge=0, le=1.5)
        """u_m, the angular margin at `high_norm`, in radians."""
        weight: float = Field(35.0, ge=0)
        """λ_g, the weight of the term that rewards a large norm."""

    @classmethod
    def problems(cls, settings: Settings, context: Context) -> Iterator[Problem]:
        if settings.low_norm >= settings.high_norm:
            keys = ("head.low_norm", "head.high_norm")
            yield Problem("head.low_norm must be below head.high_norm", *keys)

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        share = (self._norms(features) - self.low_norm) / (self.high_norm - self.low_norm)
        margin = self.low_margin + share * (self.high_margin - self.low_margin)
        return torch.where(cosine > 0, (cosine.acos() + margin).cos(), cosine)

    def forward(self, features: Tensor, batch: Batch, margin: Tensor | None = None) -> Tensor:
        norms = self._norms(features)
        reward = norms / self.high_norm**2 + 1 / norms
        return super().forward(features, batch, margin) + self.weight * reward

    def _norms(self, features: Tensor) -> Tensor:
        low, high = self.low_norm.to(features.dtype), self.high_norm.to(features.dtype)
        return features.norm(dim=1).clamp(low, high)
