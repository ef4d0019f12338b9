"""The interface of a head, and the cosine softmax that margin heads share."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from trainers.component import Batch, Context, LossComponent

# acos and sqrt(1 - c^2) have no finite slope at a cosine of 1 or -1.
COSINE_LIMIT = 1 - 1e-7


class Head(LossComponent):
    def forward(self, features: Tensor, batch: Batch, margin: Tensor | None = None) -> Tensor:
        """A loss per sample, from embeddings [B, D] that are not normalised.

        `margin` [B] is subtracted from each target cosine, on top of the head's own margin.
        """
        raise NotImplementedError

    def additive_margin(self) -> Tensor | None:
        """The head's margin, if all it does is subtract that from the target cosine."""
        return None

    def start_from(self, class_means: Tensor) -> None:
        """Take on a trained backbone's unit mean embedding of each identity, [C, D]."""


class MarginHead(Head):
    """Cross-entropy on scaled cosines to class centres, with the target cosine lowered."""

    provides = frozenset({"scale"})
    scale: Tensor

    class Settings(Head.Settings):
        scale: float = Field(64.0, gt=0)

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        shape = (len(context.identity_sizes), context.embedding_size)
        self.centres = nn.Parameter(0.01 * torch.randn(shape))

    @torch.no_grad()
    def start_from(self, class_means: Tensor) -> None:
        self.centres.copy_(class_means)

    def lower(self, cosine: Tensor, features: Tensor) -> Tensor:
        """The target cosines [B] after the head's margin."""
        raise NotImplementedError

    def forward(self, features: Tensor, batch: Batch, margin: Tensor | None = None) -> Tensor:
        cosines = functional.normalize(features) @ functional.normalize(self.centres).T
        column = batch.identity[:, None]
        target = cosines.gather(1, column)[:, 0].clamp(-COSINE_LIMIT, COSINE_LIMIT)
        target = self.lower(target, features)
        if margin is not None:
            target = target - margin
        logits = self.scale * cosines.scatter(1, column, target[:, None])
        return functional.cross_entropy(logits, batch.identity, reduction="none")
