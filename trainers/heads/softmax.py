"""Softmax without a margin: on cosines, and on raw embeddings with the centre loss."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from trainers.component import Batch, Context
from trainers.heads.base import CentredHead, MarginHead


class NormalisedSoftmax(MarginHead):
    """Scaled cosines with no margin.

        target logit = s cos θ

    It equals ArcFace and CosFace at a margin of 0.
    """

    name = "softmax"

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return cosine

    def additive_margin(self) -> Tensor:
        return torch.zeros_like(self.scale)


class CenterFace(CentredHead):
    """Plain softmax, plus a pull towards each identity's running mean embedding.

    Paper: Wen et al., "A Discriminative Feature Learning Approach for Deep Face Recognition", ECCV
    2016.

        loss = cross-entropy(W f + b) + (λ / 2) |f - c|^2
        after each step: c += alpha Σ (f - c) / (1 + count)

    f is the raw embedding and c its identity's centre. The sum and the count are over that
    identity's samples in the batch. Follows the paper.
    """

    name = "centerface"
    # Its logits are not cosines, so no other component can subtract a margin from them.
    provides = frozenset()

    class Settings(CentredHead.Settings):
        weight: float = Field(0.003, ge=0)
        """λ, the weight of the centre loss."""
        rate: float = Field(0.5, gt=0, le=1)
        """alpha, the rate at which the centres move."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.classifier = nn.Linear(context.embedding_size, len(context.identity_sizes))
        self.register_buffer("means", torch.zeros_like(self.classifier.weight.detach()))

    def class_vectors(self) -> Tensor:
        return self.classifier.weight

    def forward(self, features: Tensor, batch: Batch, margin: Tensor | None = None) -> Tensor:
        loss = functional.cross_entropy(self.classifier(features), batch.identity, reduction="none")
        return loss + self.weight / 2 * (features - self.means[batch.identity]).square().sum(1)

    def after_step(self, features: Tensor, batch: Batch) -> None:
        counts = (batch.identity[:, None] == batch.identity).sum(1, keepdim=True)
        moves = self.rate * (features - self.means[batch.identity]) / (1 + counts)
        self.means.index_add_(0, batch.identity, moves)
