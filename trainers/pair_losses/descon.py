"""DeSCon: a supervised contrastive loss whose negatives are chosen by demographic group."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context, OnlyWith
from trainers.pair_losses.base import BEYOND_ANY_COSINE, PairLoss, Pairs, masked_logsumexp


class DeSCon(PairLoss):
    """Supervised contrastive loss at the head's scale, on negatives from the anchor's group.

    Paper: Linghu, Mohammad, Zhang and Günther, "Bias Mitigation in Face Recognition via
    Demographic-based Supervised Contrastive Learning", arXiv 2608.12971, 2026.

        L_sup(a) = -(1 / |P(a)|) Σ_{p in P(a)} log(exp(s S_ap) / Σ_{x in P(a) or N(a)} exp(s S_ax))
        L = (1 / B) Σ_a w_d(a) (L_head(a) + λ L_sup(a))
        w_d = N / (D N_d)

    Each of the batch's B samples is an anchor a. S_ax is the cosine between two embeddings, and s
    the head's `scale`. P(a) holds the batch's other samples of the anchor's identity. All of them
    are in the denominator, and there is no margin. An anchor with no positive or no negative has
    L_sup = 0. w_d is 1 unless `weighting: group` is set, as it is in the paper: N counts the
    training images, N_d those of the anchor's group, and D the groups.

    The negatives N(a) are samples of other identities, which `sampling` chooses without gradient.
    With S* as the anchor's lowest mated cosine:

    - `all`: every one (the paper's DeSCon-All).
    - `within_group`: those in the anchor's group (DeSCon-WG).
    - `hard`: the K in its group that are most similar to it (DeSCon-Hard). This equals
      `within_group` unless the batch holds more than K.
    - `multi_similarity`: those in its group with S_an > S* - `window`.
    - `semi_hard`: those in its group with S* - `window` < S_an < S*.

    Follows the paper's equations 2 to 4; we have not seen the authors' code. The paper only names
    the last two samplings, so their definitions are ours.
    """

    name = "descon"
    needs = PairLoss.needs | {"scale"}

    class Settings(PairLoss.Settings):
        sampling: Literal["all", "within_group", "hard", "semi_hard", "multi_similarity"] = "hard"
        """How each anchor's negatives N(a) are chosen."""
        k: Annotated[int, OnlyWith("sampling", ("hard",))] = Field(10, ge=1)
        """K, the number of negatives per anchor. Only with `sampling: hard`."""
        window: Annotated[float, OnlyWith("sampling", ("semi_hard", "multi_similarity"))] = Field(
            0.1, gt=0
        )
        """How far below S* a negative's cosine may lie. Only with `semi_hard` and
        `multi_similarity`.
        """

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
        """The mask [anchor, other] of each anchor's negatives."""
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
