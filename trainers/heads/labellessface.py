"""The LabellessFace head."""

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch, Context
from trainers.heads.arcface import ArcFace
from trainers.heads.base import add_angle


class LabellessFace(ArcFace):
    """ArcFace with more margin for the identities that the last epoch recognised least well.

    Paper: Ohki et al., "LabellessFace: Fair Metric Learning for Face Recognition without Attribute
    Labels", IJCB 2024.

        F_c = P_c - mean over identities of P_c
        d_c = 2 / (1 + exp(gamma F_c))      if F_c < 0
              2 / (1 + exp(gamma h F_c))    otherwise
        target logit = ArcFace's, with the margin d_c m

    P_c is the mean softmax probability of the true class over identity c's images, and d_c starts
    at 1. Follows the authors' poster, with one difference: we accumulate P_c during the epoch, from
    logits without the margin, where its diagram measures P_c afterwards. The defaults of
    `steepness` and `harmony` have not been checked against the paper.
    """

    name = "labellessface"
    tally: Tensor
    """This epoch's sum of true-class probabilities and count of images, as [identities, 2]."""

    class Settings(ArcFace.Settings):
        margin: float = Field(0.5, ge=0, le=0.75)
        """m, the angular margin of an identity with average P_c, in radians."""
        steepness: float = Field(10.0, ge=0)
        """gamma: how sharply the margin responds to F_c. 0 gives plain ArcFace."""
        harmony: float = Field(1.0, ge=0, le=1)
        """h: how much margin the identities with above-average P_c lose. At 0 they keep m. At 1
        they lose as much as those equally far below the average gain.
        """

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        classes = len(context.identity_sizes)
        self.register_buffer("coefficients", torch.ones(classes))
        self.register_buffer("tally", torch.zeros(classes, 2), persistent=False)

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return add_angle(cosine, self.margin * self.coefficients[batch.identity])

    def after_step(self, features: Tensor, batch: Batch) -> None:
        cosines = self.cosines(features, batch)
        chance = (self.scale * cosines.matrix).softmax(1).gather(1, cosines.column)
        self.tally.index_add_(0, batch.identity, torch.cat([chance, torch.ones_like(chance)], 1))

    def after_epoch(self) -> None:
        sums, counts = self.tally.T
        confidence = sums / counts
        favour = confidence - confidence.nanmean()
        slope = self.steepness * torch.where(favour < 0, favour, self.harmony * favour)
        self.coefficients.copy_(torch.where(counts > 0, 2 * (-slope).sigmoid(), self.coefficients))
        self.tally.zero_()
