"""The network of our stand-in for URFace. It needs the head of the same name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from trainers.adapters.base import Adapter, confusion, frozen, pooled
from trainers.backbones.base import Backbone
from trainers.component import AutoVariations, Context, Problem
from trainers.identifiers import random_stream
from trainers.objective import Adjustment, labelled_cross_entropy
from trainers.step import Step

_PAPER_VARIATIONS = ("blur", "occlusion", "pose")
# A confidence's logarithm stays within this distance of its starting value.
_CONFIDENCE_RANGE = 3.0


class URFaceLike(Adapter):
    """Sub-embeddings scaled by a confidence, of which half must hide each variation.

    Paper: Shi et al., "Towards Universal Representation Learning for Deep Face Recognition", CVPR
    2020.

        embedding = concatenation over parts g of s_g f_g / |f_g|
        added loss = Σ over variations of (adversary's cross-entropy + weight * confusion)

    The confidences s_g are computed from the feature map's channel means. For each variation, a
    linear adversary learns to predict it from a fixed random half of the parts. The confusion is
    that adversary's cross-entropy against the uniform distribution, which the network minimises.
    `model.pt` holds the adapter too.

    Our stand-in, written from third parties' accounts. It scores a pair by the cosine of these
    embeddings, not by the paper's likelihood, and has no variation classifier beside the adversary.
    """

    name = "urface_like"
    needs = frozenset({"confidence_logits"})
    provides = frozenset({"confidences"})
    changes_embeddings = True
    auxiliary: nn.ModuleList

    class Settings(Adapter.Settings):
        parts: int = Field(16, ge=2)
        """The number of equal sub-embeddings. It must divide the embedding size."""
        confidence: float = Field(64.0, gt=0)
        """The value at which every s_g starts. It plays the part of a head's scale."""
        variations: AutoVariations = "auto"
        """The variations to hide. `auto` takes those of `blur`, `occlusion` and `pose` that have
        labels, and `none` drops the adversaries.
        """
        weight: float = Field(2.0, ge=0)
        """The weight of the confusion term."""

    @classmethod
    def complete(
        cls, settings: dict[str, Any], labelled: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        if settings["variations"] != "auto":
            return settings
        return settings | {"variations": [name for name in _PAPER_VARIATIONS if name in labelled]}

    @classmethod
    def variations(cls, settings: Settings) -> Sequence[str]:
        return settings.variations

    @classmethod
    def problems(cls, settings: Settings, context: Context) -> Iterator[Problem]:
        if context.embedding_size % settings.parts or context.embedding_size < 2 * settings.parts:
            yield Problem(
                f"adapter.parts, {settings.parts}, must cut the embedding's "
                f"{context.embedding_size} values into equal parts of at least 2",
                "adapter.parts",
            )

    def wrap(self, backbone: Backbone) -> None:
        super().wrap(backbone)
        self.confidences = nn.Linear(self.feature_map_shape()[0], self.settings.parts)
        for parameter in self.confidences.parameters():
            nn.init.zeros_(parameter)

    def build_auxiliary(self) -> nn.Module:
        names, parts = self.settings.variations, self.settings.parts
        halves = [random_stream("urface", name).permutation(parts) < parts // 2 for name in names]
        self.register_buffer("halves", torch.from_numpy(np.array(halves)), persistent=False)
        width = self.context.embedding_size
        return nn.ModuleList(nn.Linear(width, len(self.context.variations[n])) for n in names)

    def neck(self, feature_map: Tensor) -> Tensor:
        logits = self.confidences(pooled(feature_map)).to(self.confidences.weight.dtype)
        confidence = (
            self.confidence * (_CONFIDENCE_RANGE * (logits / _CONFIDENCE_RANGE).tanh()).exp()
        )
        parts = self._unit_parts(self.backbone.neck(feature_map).to(logits.dtype))
        return (confidence[..., None] * parts).flatten(1)

    def adjust(self, step: Step) -> Adjustment:
        """An adversary learns each variation from its half, and the network learns to defeat it."""
        parts, loss = self._unit_parts(step.features), step.features.new_zeros(())
        for name, half, adversary in zip(
            self.settings.variations, self.halves, self.auxiliary, strict=True
        ):
            seen = (parts * half[:, None]).flatten(1)
            learned = labelled_cross_entropy(adversary(seen.detach()), step.batch.variations[name])
            loss = loss + learned + self.weight * confusion(frozen(adversary, seen))
        return Adjustment(loss=loss if self.settings.variations else None)

    def _unit_parts(self, features: Tensor) -> Tensor:
        return functional.normalize(features.unflatten(1, (self.settings.parts, -1)), dim=2)
