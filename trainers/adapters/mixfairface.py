"""The MixFairFace adapter."""

import torch
from torch import Tensor
from torch.nn import functional

from trainers.adapters.base import Adapter
from trainers.component import Context
from trainers.heads.base import CosineHead, mean_square_by_row
from trainers.objective import Adjustment
from trainers.step import Step


class MixFairFace(Adapter):
    """Mixes two feature maps, and gives more margin to the face that the mix resembles less.

    Paper: Wang et al., "MixFairFace: Towards Ultimate Fairness via MixFair Adapter in Face
    Recognition", AAAI 2023.

        z = neck((E_j + E_i) / 2)
        added margin of sample j = cos(z, f_i)^2 - cos(z, f_j)^2 + q_j

    i is a random partner in the batch, E a feature map and f an embedding. Of the batch's B highest
    non-target cosines, q_j is the mean square of those that belong to sample j and lie below its
    target cosine after the head's margin. `model.pt` holds only the backbone.

    Follows the authors' code. Their set-up is `head: {name: cosface, margin: 0.35}` with
    `backbone.dropout: 0.4`.
    """

    name = "mixfairface"
    needs = frozenset({"cosines"})
    provides = frozenset({"network_margin"})

    class Settings(Adapter.Settings):
        penalty: bool = True
        """Whether to add q_j, a CIFP-like term that the authors' code has beside the paper's
        method.
        """

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.register_buffer("partners", torch.arange(context.batch_size), persistent=False)

    def before_step(self, random: torch.Generator) -> None:
        torch.randperm(len(self.partners), generator=random, out=self.partners)

    def adjust(self, step: Step) -> Adjustment:
        maps, features = step.network.worker.gather(step.feature_map), step.features
        with step.network.worker.autocast():
            mixed = self.neck((maps + maps[self.partners]) / 2).to(features.dtype)
        to_partner = functional.cosine_similarity(mixed, features[self.partners])
        margin = to_partner.square() - functional.cosine_similarity(mixed, features).square()
        return Adjustment(margin=margin + self._penalty(step) if self.settings.penalty else margin)

    def _penalty(self, step: Step) -> Tensor:
        head = step.objective.head
        assert isinstance(head, CosineHead)
        cosines = head.cosines(step.features, step.batch)
        size, classes = cosines.matrix.shape
        closest, places = cosines.others.flatten().topk(size)
        rows = places // classes
        cleared = closest < head.lowered(cosines, step.features, step.batch)[rows]
        return mean_square_by_row(closest, rows, cleared, size)
