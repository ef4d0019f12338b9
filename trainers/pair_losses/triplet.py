"""The batch-hard triplet loss (Hermans et al. 2017)."""

from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.pair_losses.base import PairLoss, Pairs


class Triplet(PairLoss):
    """Each anchor's hardest triplet, in squared distance between unit embeddings."""

    name = "triplet"
    margin: Tensor

    class Settings(PairLoss.Settings):
        margin: float = Field(0.2, ge=0, le=4)

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        pairs = Pairs.within(features, batch)
        # An anchor that lacks either kind of pair has a gap so negative that its loss is zero.
        gap = (pairs.hardest_negative() - pairs.hardest_positive())[:, 0]
        return (2 * gap + self.margin).relu()
