"""ArcFace (Deng et al. 2019)."""

import torch
from pydantic import Field
from torch import Tensor

from trainers.heads.base import MarginHead


class ArcFace(MarginHead):
    """Adds a margin to the target angle, inside autograd."""

    name = "arcface"
    margin: Tensor

    class Settings(MarginHead.Settings):
        margin: float = Field(0.5, ge=0, le=1.5)

    def lower(self, cosine: Tensor, features: Tensor) -> Tensor:
        # Past an angle of pi the cosine rises again, so a plain offset takes over there.
        return torch.where(
            cosine > -self.margin.cos(),
            (cosine.acos() + self.margin).cos(),
            cosine - self.margin * self.margin.sin(),
        )
