"""The margin of Domain Balancing. The adapter of the same name is its residual module."""

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from trainers.component import Batch
from trainers.heads.base import BELOW_ANY_COSINE, MarginHead


class DomainBalancingLike(MarginHead):
    """CosFace with more margin for identities whose centres have few close neighbours.

    Paper: Cao et al., "Domain Balancing: Face Recognition on Long-Tailed Domains", CVPR 2020.

        β = rarity_scale / max(1, log Σ_k exp(s cos(W_y, W_k)))
        target logit = s (cos θ - β m)

    W_y is the centre of the sample's class, and k runs over its nearest other centres. β has no
    gradient. Our stand-in, written from third parties' accounts: its constants are unchecked.
    """

    name = "domain_balancing_like"
    provides = MarginHead.provides | {"domain_rarity"}

    class Settings(MarginHead.Settings):
        margin: float = Field(0.35, ge=0, le=2)
        """m, the cosine margin before it is multiplied by β."""
        rarity_scale: float = Field(5.5, gt=0)
        """The numerator of β."""
        neighbours: int = Field(100, ge=1, le=1000)
        """How many of the nearest other centres the sum runs over."""

    @torch.no_grad()
    def rarity(self, batch: Batch) -> Tensor:
        """Each sample's β, as [B]."""
        centres = functional.normalize(self.centres)
        others = (centres[batch.identity] @ centres.T).scatter(
            1, batch.identity[:, None], BELOW_ANY_COSINE
        )
        # A rank mask keeps the shapes the same for any number of neighbours.
        closest = others.topk(min(1000, len(centres) - 1)).values
        beyond = torch.arange(closest.shape[1], device=closest.device) >= self.neighbours
        crowding = (self.scale * closest).masked_fill(beyond, -torch.inf).logsumexp(1)
        return self.rarity_scale / crowding.clamp(min=1)

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return cosine - self.margin * self.rarity(batch)
