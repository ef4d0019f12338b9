"""Weights for each sample's loss."""

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, ComponentSettings, Context, LossComponent


class Weighting(LossComponent):
    """A factor on each sample's loss, which covers both the head's and the pair loss."""

    def forward(self, batch: Batch) -> Tensor:
        """A weight per sample."""
        raise NotImplementedError


class GroupWeighting(Weighting):
    """Gives every group the same total weight over the training set.

    Paper: Linghu, Mohammad, Zhang and Günther, "Bias Mitigation in Face Recognition via
    Demographic-based Supervised Contrastive Learning", arXiv 2608.12971, 2026.

        w_d = N / (D N_d)

    N counts the training images, N_d those of group d, and D the groups. On balanced data every
    weight is 1. Follows the paper's equation 4.
    """

    name = "group"
    needs = frozenset({"groups"})

    def __init__(self, settings: ComponentSettings, context: Context) -> None:
        super().__init__(settings, context)
        sizes = context.group_sizes
        self.set_constant("weights", sizes.sum() / (len(sizes) * sizes))

    def forward(self, batch: Batch) -> Tensor:
        return self.weights[batch.group]


class ClassBalanced(Weighting):
    """Weights an identity by the inverse of its effective number of images.

    Paper: Cui et al., "Class-Balanced Loss Based on Effective Number of Samples", CVPR 2019.

        w = (1 - β) / (1 - β^n), scaled to a mean of 1 over identities

    n is the identity's number of training images. Follows the code of MetaCW's authors.
    """

    name = "class_balanced"
    provides = frozenset({"class_weights"})

    class Settings(Weighting.Settings):
        beta: float = Field(0.9999, ge=0, lt=1)
        """β. At 0 all weights are equal, and near 1 they approach 1 / n."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.set_constant("weights", class_balanced_weights(context.identity_sizes, settings.beta))

    def forward(self, batch: Batch) -> Tensor:
        return self.weights[batch.identity]


def class_balanced_weights(sizes: NDArray[np.int64], beta: float) -> NDArray[np.float64]:
    """The weight of each identity with these numbers of images, scaled to a mean of 1."""
    weights = (1 - beta) / (1 - np.float64(beta) ** sizes)
    return weights / weights.mean()
