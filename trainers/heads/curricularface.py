"""The CurricularFace head."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from trainers.component import Batch, Context
from trainers.heads.arcface import ArcFace
from trainers.heads.base import Cosines


class CurricularFace(ArcFace):
    """ArcFace in which hard classes count for little at first, and for more as training goes on.

    Paper: Huang et al., "CurricularFace: Adaptive Curriculum Learning Loss for Deep Face
    Recognition", CVPR 2020.

        target logit = ArcFace's
        other logit  = s x (t + x)    if that class's cosine x > cos(θ + m)
                       s x            otherwise

    t is a moving average of the batch's mean target cosine, and starts at 0. Follows the authors'
    code.
    """

    name = "curricularface"

    class Settings(ArcFace.Settings):
        momentum: float = Field(0.01, gt=0, le=1)
        """The weight of each new batch in the moving average t."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.register_buffer("progress", torch.tensor(0.0))

    def rivals(self, cosines: Cosines, lowered: Tensor) -> Tensor:
        matrix, target = cosines.matrix, cosines.target.detach()
        is_hard = matrix > (target.acos() + self.margin).cos()[:, None]
        return torch.where(is_hard, matrix * (self._progress_with(target) + matrix), matrix)

    def after_step(self, features: Tensor, batch: Batch) -> None:
        target = functional.cosine_similarity(features, self.centres[batch.identity])
        self.progress.copy_(self._progress_with(target))

    def _progress_with(self, target: Tensor) -> Tensor:
        return self.progress + self.momentum * (target.mean() - self.progress)
