"""The SphereFace head."""

import math

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context
from trainers.heads.base import CosineHead


class SphereFace(CosineHead):
    """Multiplies the target angle, phased in over the steps. The embedding's norm is the scale.

    Paper: Liu et al., "SphereFace: Deep Hypersphere Embedding for Face Recognition", CVPR 2017.

        k = floor(m θ / π)
        λ = max(last_blend, first_blend / (1 + decay * step))
        target logit = |f| (λ cos θ + (-1)^k cos(m θ) - 2k) / (1 + λ)

    |f| is the embedding's norm. Follows a third party's code, in MixFairFace's repository.
    """

    name = "sphereface"

    class Settings(CosineHead.Settings):
        margin: float = Field(4.0, ge=1, le=8)
        """m, the factor on the target angle."""
        first_blend: float = Field(1000.0, ge=0)
        """λ at the first step. A large λ is close to softmax without a margin."""
        last_blend: float = Field(5.0, ge=0)
        """The floor to which λ decays."""
        decay: float = Field(0.12, ge=0)
        """How fast λ falls with each step."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.register_buffer("steps", torch.tensor(0))

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        angle = self.margin * cosine.acos()
        turns = (angle.detach() / math.pi).floor()
        multiplied = (1 - 2 * (turns % 2)) * angle.cos() - 2 * turns
        blend = torch.maximum(self.last_blend, self.first_blend / (1 + self.decay * self.steps))
        return (blend * cosine + multiplied) / (1 + blend)

    def logit_scale(self, features: Tensor) -> Tensor:
        return features.norm(dim=1, keepdim=True)

    def after_step(self, features: Tensor, batch: Batch) -> None:
        self.steps.add_(1)
