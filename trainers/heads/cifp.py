"""The CIFP head."""

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Batch
from trainers.heads.base import BELOW_ANY_COSINE, Cosines, MarginHead, mean_square_by_row


class CIFP(MarginHead):
    """CosFace with more margin for the samples that cause the batch's false positives.

    Paper: Xu et al., "Consistent Instance False Positive Improves Fairness in Face Recognition",
    CVPR 2021.

        target logit = s (cos θ - m - (1 + cos θ) q)

    Take the batch's non-target cosines that do not exceed their sample's target cosine. T is the
    threshold that a share of 1 / (C - 1) of them reach, for C classes. q is the mean square of the
    sample's own such cosines above T, or 0 if it has none. Follows the authors' code.
    """

    name = "cifp"

    class Settings(MarginHead.Settings):
        margin: float = Field(0.35, ge=0, le=2)
        """m, the cosine margin that every sample gets."""

    def lowered(self, cosines: Cosines, features: Tensor, batch: Batch) -> Tensor:
        target, (size, classes) = cosines.target, cosines.matrix.shape
        with torch.no_grad():
            candidates = cosines.others.masked_fill(
                cosines.matrix > target[:, None], BELOW_ANY_COSINE
            )
            rank = ((candidates > BELOW_ANY_COSINE).sum() + classes - 2) // (classes - 1)
            # The rank never exceeds the batch size, so the top `size` entries suffice.
            closest, places = candidates.flatten().topk(size)
            threshold = closest.gather(0, (rank - 1).clamp(min=0)[None])
        rows, columns = places // classes, places % classes
        within_margin = closest >= (target - self.margin)[rows]
        centres = cosines.centres[columns]
        centres = torch.where(within_margin[:, None], centres.detach(), centres)
        values = (cosines.samples[rows] * centres).sum(1)
        penalty = mean_square_by_row(values, rows, closest > threshold, size)
        own = (cosines.samples * cosines.centres[cosines.column[:, 0]].detach()).sum(1)
        return target - self.margin - (1 + own) * penalty
