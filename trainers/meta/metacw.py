"""MetaCW: class-balanced weights, plus a meta-learned weight per sample."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from trainers.component import Context
from trainers.meta.base import Epoch, Meta
from trainers.meta.look_ahead import INEXACT_WITH, LookAhead, finite
from trainers.meta.tally import Tally
from trainers.objective import Adjustment
from trainers.step import Prepared, Step, named_batch
from trainers.weightings import class_balanced_weights


class MetaCW(Meta):
    """More weight for the samples whose step helps held-out images of the training identities.

    Paper: Jamal et al., "Rethinking Class-Balanced Methods for Long-Tailed Visual Recognition from
    a Domain Adaptation Perspective", CVPR 2020.

        W' = W - η d/dW Σ_j w_j loss_j
        weight of sample j = max(0, w_j - τ d L_meta(W') / d w_j)

    w_j is the weight that `class_balanced` gives, and W holds the backbone's and the head's
    parameters. The pseudo-update descends the sum of the losses, not their mean. L_meta is the
    head's mean loss on a batch of held-out images. Its gradient is exact, by the same forward-mode
    pass as MvCoM's.

    The meta set is `held_out` images of each training identity, and `data.meta` is ignored. The
    trial does not train on those images, but a `pretrain` stage does, because trials share it.
    Follows the authors' code; clipping the weights at 0 is ours.
    """

    name = "metacw"
    looks_ahead = True
    excludes: ClassVar[Mapping[str, str]] = {
        **INEXACT_WITH,
        "class_weights": "it has the class-balanced weights built in",
    }

    class Settings(Meta.Settings):
        beta: float = Field(0.9999, ge=0, lt=1)
        """β of the class-balanced weights."""
        lr: float = Field(0.01, ge=0)
        """τ, the meta learning rate. 0 is a control with class-balanced weights on the same images.
        """
        inner_lr: float | None = Field(None, gt=0)
        """η, the rate of the pseudo-update. `none` is the optimiser's current learning rate."""
        held_out: int = Field(1, ge=1)
        """How many images of each identity form the meta set. Each keeps at least two for training.
        """

    @classmethod
    def images_held_out(cls, settings: Settings) -> int:
        return settings.held_out

    @classmethod
    def needs_with(cls, settings: Settings) -> frozenset[str]:
        return cls.needs | {"forward_mode"} if settings.lr else cls.needs

    @classmethod
    def inert_keys(cls, trial: Mapping[str, Any]) -> Iterator[str]:
        if not trial["meta.lr"]:
            yield "meta.inner_lr"

    @classmethod
    def extra_passes(cls, settings: Settings, context: Context) -> float:
        return 8 if settings.lr else 0

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        weights = class_balanced_weights(context.identity_sizes, settings.beta)
        self.set_constant("class_weights", weights)

    def before_epoch(self, epoch: Epoch) -> None:
        self._tally, self.batches = Tally({}), epoch.meta_shards(self.context.batch_size)

    def prepare_step(self, number: int, lr: Tensor) -> Prepared:
        return named_batch("held out", next(self.batches)) if self.settings.lr else {}

    def forward(self, step: Step) -> Adjustment:
        weight = self.class_weights[step.batch.identity].to(step.features.dtype)
        if self.settings.lr:
            # The authors' pseudo-update descends the sum of the losses, not their mean.
            inner_lr = (self.settings.inner_lr or step.lr) * len(weight)
            look = LookAhead(step, weight, inner_lr, learns="weight")
            images, batch = step.prepared_batch("held out")
            direction = look.direction(images, lambda f: look.head_ahead(f, batch).mean())
            weight = (weight - self.lr * finite(look.gradient(direction))).clamp(min=0)
        self._tally.add("weight", weight.mean())
        return Adjustment(weight=weight)

    def curves(self) -> dict[str, float]:
        return self._tally.curves()

    def curves_so_far(self) -> dict[str, Any]:
        return self._tally.state_dict()

    def resume_curves(self, saved: dict[str, Any], device: torch.device) -> None:
        self._tally.load_state_dict(saved, device)
