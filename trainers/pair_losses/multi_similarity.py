"""The multi-similarity loss (Wang et al. 2019)."""

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.pair_losses.base import PairLoss, Pairs, masked_logsumexp


class MultiSimilarity(PairLoss):
    """Soft-weighted pairs near the boundary between an anchor's positives and negatives."""

    name = "multi_similarity"
    alpha: Tensor
    beta: Tensor
    base: Tensor
    window: Tensor

    class Settings(PairLoss.Settings):
        alpha: float = Field(2.0, gt=0)
        beta: float = Field(40.0, gt=0)
        base: float = Field(0.5, ge=-1, le=1)
        window: float = Field(0.1, gt=0, le=2)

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
