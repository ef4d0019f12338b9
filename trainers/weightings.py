"""Weights for each sample's loss."""

from torch import Tensor

from trainers.component import Batch, ComponentSettings, Context, LossComponent


class Weighting(LossComponent):
    def forward(self, batch: Batch) -> Tensor:
        """A weight per sample."""
        raise NotImplementedError


class GroupWeighting(Weighting):
    """Gives every group the same total weight over the training set."""

    name = "group"
    needs = frozenset({"groups"})
    weights: Tensor

    def __init__(self, settings: ComponentSettings, context: Context) -> None:
        super().__init__(settings, context)
        sizes = context.group_sizes
        self.set_constant("weights", sizes.sum() / (len(sizes) * sizes))

    def forward(self, batch: Batch) -> Tensor:
        return self.weights[batch.group]
