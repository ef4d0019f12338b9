"""The training loss: a head and an optional pair loss, weighted per sample."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from trainers.component import Batch
from trainers.data.variations import UNLABELLED
from trainers.heads.base import Head
from trainers.pair_losses.base import PairLoss
from trainers.weightings import Weighting


@dataclass(frozen=True)
class Adjustment:
    """What an adapter or a meta-learner changes in one step's loss. None changes nothing."""

    margin: Tensor | None = None
    """Subtracted from each sample's target cosine, on top of the head's margin, [B]."""
    weight: Tensor | None = None
    """A factor on each sample's loss, [B]."""
    loss: Tensor | None = None
    """A scalar to add to the batch's mean loss."""

    def joined(self, other: "Adjustment") -> "Adjustment":
        return Adjustment(
            _both(operator.add, self.margin, other.margin),
            _both(operator.mul, self.weight, other.weight),
            _both(operator.add, self.loss, other.loss),
        )


NO_ADJUSTMENT = Adjustment()


class Objective(nn.Module):
    """Combines the components' losses: mean(w * (head + weight * pair_loss)) + adapter loss."""

    def __init__(
        self, head: Head, pair_loss: PairLoss | None = None, weighting: Weighting | None = None
    ) -> None:
        super().__init__()
        self.head = head
        self.pair_loss = pair_loss
        self.weighting = weighting

    def forward(
        self, features: Tensor, batch: Batch, adjustment: Adjustment = NO_ADJUSTMENT
    ) -> dict[str, Tensor]:
        """The loss under `loss`, and its unweighted parts under their own names."""
        losses = self.head(features, batch, adjustment.margin)
        parts = {"head_loss": losses.detach().mean()}
        if self.pair_loss is not None:
            pair_losses = self.pair_loss(features, batch)
            parts["pair_loss"] = pair_losses.detach().mean()
            losses = losses + self.pair_loss.weight * pair_losses
        if self.weighting is not None:
            losses = losses * self.weighting(batch).to(losses.dtype)
        if adjustment.weight is not None:
            losses = losses * adjustment.weight
        # Divide by the batch size, not by the sum of the weights.
        loss = losses.mean()
        if adjustment.loss is not None:
            parts["adapter_loss"] = adjustment.loss.detach()
            loss = loss + adjustment.loss
        return {"loss": loss, **parts}


def _both(
    combine: Callable[[Tensor, Tensor], Tensor], first: Tensor | None, second: Tensor | None
) -> Tensor | None:
    if first is None or second is None:
        return second if first is None else first
    return combine(first, second)


def labelled_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean over the labelled samples, and 0 if there are none."""
    total = functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="sum")
    return total / (labels != UNLABELLED).sum().clamp(min=1)
