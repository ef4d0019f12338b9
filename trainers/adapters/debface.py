"""The DebFace adapter."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from trainers.adapters.base import Adapter, confusion, frozen
from trainers.component import Context, VariationNames
from trainers.data.variations import GROUP
from trainers.heads.base import CosineHead
from trainers.objective import Adjustment, labelled_cross_entropy
from trainers.step import Step


class DebFace(Adapter):
    """Learns an embedding per attribute, and makes each useless for the others and for identity.

    Paper: Gong et al., "Jointly De-biasing Face Recognition and Demographic Attribute Estimation",
    ECCV 2020.

        added loss = attribute_weight * A + confusion_weight * C + independence_weight * I

    Each attribute has its own embedding of the feature map, and a classifier. A sums the
    classifiers' cross-entropies. C sums the cross-entropies against the uniform distribution of
    each classifier, and of the head, on the embeddings that are not its own. In I, a discriminator
    learns to tell one face's concatenated embeddings from those of shuffled faces, and the network
    learns to leave it at chance.

    Faces are matched on the identity embedding, so `model.pt` holds only the backbone. Follows the
    authors' code.
    """

    name = "debface"
    needs = frozenset({"cosines"})
    auxiliary: nn.ModuleDict

    class Settings(Adapter.Settings):
        variations: VariationNames = Field([GROUP], min_length=1)
        """The attributes: `group`, a column of a label table, or an augmentation."""
        attribute_weight: float = Field(1.0, ge=0)
        """The weight of A, the attribute classifiers' loss."""
        confusion_weight: float = Field(1.0, ge=0)
        """The weight of C, which removes each attribute from the other embeddings."""
        independence_weight: float = Field(1.0, ge=0)
        """The weight of I, the discriminator's loss and its adversarial term."""

    @classmethod
    def variations(cls, settings: Settings) -> Sequence[str]:
        return settings.variations

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        orders = torch.arange(context.batch_size).repeat(len(settings.variations), 1)
        self.register_buffer("shuffles", orders, persistent=False)

    def build_auxiliary(self) -> nn.Module:
        inputs, width = self.feature_map_shape().numel(), self.context.embedding_size
        classes = [len(self.context.variations[name]) for name in self.settings.variations]
        necks = (nn.Sequential(nn.Linear(inputs, width), nn.BatchNorm1d(width)) for _ in classes)
        discriminator = nn.Sequential(
            nn.Linear((1 + len(classes)) * width, width), nn.ReLU(), nn.Linear(width, 2)
        )
        return nn.ModuleDict(
            {
                "necks": nn.ModuleList(necks),
                "classifiers": nn.ModuleList(nn.Linear(width, count) for count in classes),
                "discriminator": discriminator,
            }
        )

    def before_step(self, random: torch.Generator) -> None:
        for order in self.shuffles:
            torch.randperm(len(order), generator=random, out=order)

    def adjust(self, step: Step) -> Adjustment:
        maps = step.network.worker.gather(step.feature_map).flatten(1)
        attributes = [neck(maps) for neck in self.auxiliary["necks"].children()]
        blocks, zero = [step.features, *attributes], maps.new_zeros(())
        known, confused = zero, self._identity_confusion(step, attributes)
        classifiers = self.auxiliary["classifiers"].children()
        for name, own, classifier in zip(
            self.settings.variations, attributes, classifiers, strict=True
        ):
            known = known + labelled_cross_entropy(classifier(own), step.batch.variations[name])
            confused = sum(
                (confusion(frozen(classifier, other)) for other in blocks if other is not own),
                confused,
            )
        return Adjustment(
            loss=self.attribute_weight * known
            + self.confusion_weight * confused
            + self.independence_weight * self._dependence(blocks)
        )

    def _identity_confusion(self, step: Step, attributes: Sequence[Tensor]) -> Tensor:
        head = step.objective.head
        assert isinstance(head, CosineHead)
        centres = head.cosines(step.features, step.batch).centres.detach()
        logits = (head.logit_scale(own) * head.unit(own, False) @ centres.T for own in attributes)
        return torch.stack([confusion(each) for each in logits]).sum()

    def _dependence(self, blocks: Sequence[Tensor]) -> Tensor:
        """A discriminator tells a face's own blocks from blocks of different faces."""
        shuffled = [block[order] for block, order in zip(blocks[1:], self.shuffles, strict=True)]
        rows = torch.cat([torch.cat(list(blocks), 1), torch.cat([blocks[0], *shuffled], 1)])
        is_shuffled = torch.arange(len(rows), device=rows.device) // len(blocks[0])
        discriminator = self.auxiliary["discriminator"]
        told = functional.cross_entropy(discriminator(rows), is_shuffled)
        return told + confusion(frozen(discriminator, rows))
