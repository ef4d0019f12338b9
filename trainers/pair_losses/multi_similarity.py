"""The multi-similarity loss."""

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.pair_losses.base import PairLoss, Pairs, masked_logsumexp


class MultiSimilarity(PairLoss):
    """Soft-weighted pairs near the boundary between an anchor's positives and negatives.

    Paper: Wang et al., "Multi-Similarity Loss with General Pair Weighting for Deep Metric
    Learning", CVPR 2019.

        L(a) = log(1 + Σ_p exp(-alpha (S_ap - base))) / alpha
             + log(1 + Σ_n exp(β (S_an - base))) / β

    S is the cosine. The sums run over the negatives with S_an > min S_ap - `window`, from any
    group, and the positives with S_ap < max S_an + `window`. The loss is 0 if either set is empty.
    Follows the authors' code.
    """

    name = "multi_similarity"

    class Settings(PairLoss.Settings):
        alpha: float = Field(2.0, gt=0)
        """The sharpness of the weighting of positives."""
        beta: float = Field(40.0, gt=0)
        """β, the sharpness of the weighting of negatives."""
        base: float = Field(0.5, ge=-1, le=1)
        """The cosine that positives are pulled above, and negatives pushed below."""
        window: float = Field(0.1, gt=0, le=2)
        """The mining margin. A larger one keeps more pairs."""

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        pairs = Pairs.within(features, batch)
        similarity = pairs.similarity
        negative = pairs.negative & (similarity > pairs.hardest_positive() - self.window)
        positive = pairs.positive & (similarity < pairs.hardest_negative() + self.window)
        pull = _log_one_plus_sum_exp(-self.alpha * (similarity - self.base), positive) / self.alpha
        push = _log_one_plus_sum_exp(self.beta * (similarity - self.base), negative) / self.beta
        return torch.where(positive.any(1) & negative.any(1), pull + push, 0)


def _log_one_plus_sum_exp(values: Tensor, mask: Tensor) -> Tensor:
    return torch.logaddexp(masked_logsumexp(values, mask), values.new_zeros(()))
