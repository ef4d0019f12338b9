"""The training loss: a head and an optional pair loss, weighted per sample."""

from torch import Tensor, nn

from trainers.component import Batch
from trainers.heads.base import Head
from trainers.pair_losses.base import PairLoss
from trainers.weightings import Weighting


class Objective(nn.Module):
    def __init__(
        self, head: Head, pair_loss: PairLoss | None = None, weighting: Weighting | None = None
    ) -> None:
        super().__init__()
        self.head = head
        self.pair_loss = pair_loss
        self.weighting = weighting

    def forward(
        self,
        features: Tensor,
        batch: Batch,
        margin: Tensor | None = None,
        weight: Tensor | None = None,
    ) -> dict[str, Tensor]:
        """The loss under `loss`, and its unweighted parts under their own names."""
        losses = self.head(features, batch, margin)
        parts = {"head_loss": losses.detach().mean()}
        if self.pair_loss is not None:
            pair_losses = self.pair_loss(features, batch)
            parts["pair_loss"] = pair_losses.detach().mean()
            losses = losses + self.pair_loss.weight * pair_losses
        if self.weighting is not None:
            losses = losses * self.weighting(batch).to(losses.dtype)
        if weight is not None:
            losses = losses * weight
        # The mean is over the batch, not over the weights.
        return {"loss": losses.mean(), **parts}
