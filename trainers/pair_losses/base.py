"""The interface of a pair loss, and the masked reductions that pair losses are built from."""

from dataclasses import dataclass
from typing import Self

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from trainers.component import Batch, LossComponent

# Stands in for infinity among cosines, without the NaN gradients that infinity brings.
BEYOND_ANY_COSINE = 4.0


class PairLoss(LossComponent):
    """A loss on the pairs within a batch, which is added to the head's loss."""

    needs = frozenset({"mated_pairs"})

    class Settings(LossComponent.Settings):
        weight: float = Field(1.0, ge=0)
        """λ, the weight of this loss beside the head's. 0 is a control with the same batches."""

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        """A loss per anchor, from embeddings [B, D]. The objective multiplies it by `weight`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Pairs:
    """Every pair in a batch, as [anchor, other] matrices: cosines, and mated and impostor masks."""

    similarity: Tensor
    positive: Tensor
    negative: Tensor

    @classmethod
    def within(cls, features: Tensor, batch: Batch) -> Self:
        unit = functional.normalize(features)
        mated = batch.identity[:, None] == batch.identity
        itself = torch.eye(len(unit), dtype=torch.bool, device=unit.device)
        return cls(unit @ unit.T, mated & ~itself, ~mated)

    def hardest_positive(self) -> Tensor:
        """Each anchor's lowest mated cosine, as [B, 1]."""
        return self.similarity.masked_fill(~self.positive, BEYOND_ANY_COSINE).amin(1, keepdim=True)

    def hardest_negative(self) -> Tensor:
        """Each anchor's highest non-mated cosine, as [B, 1]."""
        return self.similarity.masked_fill(~self.negative, -BEYOND_ANY_COSINE).amax(1, keepdim=True)


def masked_logsumexp(values: Tensor, mask: Tensor) -> Tensor:
    """Each row's logsumexp where `mask` is true. An empty row is very negative, but finite."""
    return values.masked_fill(~mask, -1e30).logsumexp(1)
