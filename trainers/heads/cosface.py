"""The CosFace head."""

from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.heads.base import MarginHead


class CosFace(MarginHead):
    """Subtracts a margin from the target cosine.

    Paper: Wang et al., "CosFace: Large Margin Cosine Loss for Deep Face Recognition", CVPR 2018.

        target logit = s (cos θ - m)

    Follows arcface_torch's code.
    """

    name = "cosface"

    class Settings(MarginHead.Settings):
        margin: float = Field(0.4, ge=0, le=2)
        """m, the additive cosine margin."""

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return cosine - self.margin

    def additive_margin(self) -> Tensor:
        return self.margin
