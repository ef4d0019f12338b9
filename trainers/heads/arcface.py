"""The ArcFace head."""

from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.heads.base import MarginHead, add_angle


class ArcFace(MarginHead):
    """Adds a margin to the target angle.

    Paper: Deng et al., "ArcFace: Additive Angular Margin Loss for Deep Face Recognition", CVPR
    2019.

        target logit = s cos(θ + m)            if θ + m < π
                       s (cos θ - m sin m)     otherwise

    Follows the authors' code. The margin is inside autograd, whereas arcface_torch adds it outside,
    so the gradients differ from arcface_torch's.
    """

    name = "arcface"

    class Settings(MarginHead.Settings):
        margin: float = Field(0.5, ge=0, le=1.5)
        """m, the additive angular margin, in radians."""

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return add_angle(cosine, self.margin)
