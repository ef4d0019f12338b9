"""The batch-hard triplet loss."""

from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.pair_losses.base import PairLoss, Pairs


class Triplet(PairLoss):
    """Each anchor's hardest triplet, in squared distance between unit embeddings.

    Paper: Hermans et al., "In Defense of the Triplet Loss for Person Re-Identification", arXiv
    1703.07737, 2017.

        L(a) = max(0, 2 (max_n S_an - min_p S_ap) + m)

    S is the cosine, p a positive, and n a negative from any group. This is the hardest-triplet
    baseline of the DeSCon paper. The distance and the default margin are our choices.
    """

    name = "triplet"

    class Settings(PairLoss.Settings):
        margin: float = Field(0.2, ge=0, le=4)
        """m, in squared distance, which runs from 0 to 4."""

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        pairs = Pairs.within(features, batch)
        # An anchor that lacks either kind of pair has a gap so negative that its loss is zero.
        gap = (pairs.hardest_negative() - pairs.hardest_positive())[:, 0]
        return (2 * gap + self.margin).relu()
