"""DeSCon: a supervised contrastive loss whose negatives are chosen by demographic group."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context, OnlyWith
from trainers.pair_losses.base import BEYOND_ANY_COSINE, PairLoss, Pairs, masked_logsumexp


class DeSCon(PairLoss):
    """Supervised contrastive loss at the head's scale, on negatives from the anchor's group."""

    name = "descon"
    needs = PairLoss.needs | {"scale"}
    k: Tensor
    window: Tensor
    scale: Tensor

    class Settings(PairLoss.Settings):
        sampling: Literal["all", "within_group", "hard", "semi_hard", "multi_similarity"] = "hard"
        k: Annotated[int, OnlyWith("sampling", ("hard",))] = Field(10, ge=1)
        window: Annotated[float, OnlyWith("sampling", ("semi_hard", "multi_similarity"))] = Field(
            0.1, gt=0
        )

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        assert context.scale is not None
        self.set_constant("scale", context.scale)

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        pairs = Pairs.within(features, batch)
        with torch.no_grad():
            negative = self._mine(pairs, batch)
        logits = self.scale * pairs.similarity
        positives = pairs.positive.sum(1)
        mean_positive = (logits * pairs.positive).sum(1) / positives.clamp(min=1)
        loss = masked_logsumexp(logits, pairs.positive | negative) - mean_positive
        return torch.where((positives > 0) & negative.any(1), loss, 0)

    def _mine(self, pairs: Pairs, batch: Batch) -> Tensor:
        sampling = self.settings.sampling
        if sampling == "all":
            return pairs.negative
        candidates = pairs.negative & (batch.group[:, None] == batch.group)
        if sampling == "within_group":
            return candidates
        if sampling == "hard":
            # A rank mask keeps every shape the same for any K, which top-k would not.
            similarity = pairs.similarity.masked_fill(~candidates, -BEYOND_ANY_COSINE)
            order = similarity.argsort(dim=1, descending=True, stable=True)
            in_top_k = torch.arange(len(order), device=order.device) < self.k
            return candidates & torch.zeros_like(candidates).scatter(
                1, order, in_top_k.expand_as(order)
            )
        hardest_positive = pairs.hardest_positive()
        near = candidates & (pairs.similarity > hardest_positive - self.window)
        if sampling == "semi_hard":
            return near & (pairs.similarity < hardest_positive)
        return near
