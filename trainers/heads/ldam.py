"""The LDAM head."""

from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context
from trainers.heads.base import MarginHead


class LDAM(MarginHead):
    """Subtracts a margin that is largest for the identity with the fewest images.

    Paper: Cao et al., "Learning Imbalanced Datasets with Label-Distribution-Aware Margin Loss",
    NeurIPS 2019.

        target logit = s (cos θ - m (n_min / n)^(1/4))

    n is the identity's number of training images, and n_min the smallest n. Follows the authors'
    code, which uses s = 30.
    """

    name = "ldam"
    provides = MarginHead.provides | {"class_volume_margin"}

    class Settings(MarginHead.Settings):
        margin: float = Field(0.5, ge=0, le=2)
        """m, the cosine margin of the identity with the fewest images."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        sizes = context.identity_sizes
        self.set_constant("shares", (sizes.min() / sizes) ** 0.25)

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return cosine - self.margin * self.shares[batch.identity].to(cosine.dtype)
