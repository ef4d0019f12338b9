"""The head of our stand-in for URFace. It needs the adapter of the same name."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from trainers.component import Batch, Context
from trainers.heads.base import CosineHead


class URFaceLikeHead(CosineHead):
    """Logits are the mean over sub-embeddings of confidence times cosine, less a margin.

    Paper: Shi et al., "Towards Universal Representation Learning for Deep Face Recognition", CVPR
    2020.

        logit of class k = mean over parts g of s_g cos(f_g, W_kg), less m for the target
        loss = cross-entropy + weight * mean over parts of s_g^2

    The parts f_g and their confidences s_g come from `adapter: urface_like`. Our stand-in, written
    from third parties' accounts.
    """

    name = "urface_like"
    needs = frozenset({"confidences"})
    provides = CosineHead.provides | {"confidence_logits"}

    class Settings(CosineHead.Settings):
        logit_margin: float = Field(30.0, ge=0)
        """m, which is subtracted from the target logit, after scaling."""
        weight: float = Field(0.01, ge=0)
        """The weight of the penalty on large confidences."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._parts = context.trial["adapter.parts"]

    def unit(self, rows: Tensor, are_centres: bool) -> Tensor:
        """Normalise so that the matmul gives the parts' cosines, averaged by confidence."""
        if are_centres:
            return functional.normalize(rows.unflatten(1, (self._parts, -1)), dim=2).flatten(1)
        return rows / self._confidences(rows).sum(1, keepdim=True)

    def logit_scale(self, features: Tensor) -> Tensor:
        return self._confidences(features).mean(1, keepdim=True)

    def lower(self, cosine: Tensor, features: Tensor, batch: Batch) -> Tensor:
        return cosine - self.logit_margin / self.logit_scale(features)[:, 0]

    def forward(self, features: Tensor, batch: Batch, margin: Tensor | None = None) -> Tensor:
        overconfidence = self._confidences(features).square().mean(1)
        return super().forward(features, batch, margin) + self.weight * overconfidence

    def _confidences(self, features: Tensor) -> Tensor:
        return features.unflatten(1, (self._parts, -1)).norm(dim=2)
