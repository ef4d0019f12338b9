"""MetaCW (Jamal et al. 2020): class-balanced weights, plus a meta-learned weight per sample."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from pydantic import Field
from torch import Tensor

from trainers.component import Context
from trainers.meta.base import Epoch, Meta
from trainers.meta.look_ahead import INEXACT_WITH, LookAhead, finite
from trainers.meta.tally import Tally
from trainers.objective import Adjustment
from trainers.step import Step
from trainers.weightings import class_balanced_weights


class MetaCW(Meta):
    """More weight for the samples whose step helps held-out images of the training identities."""

    name = "metacw"
    excludes: ClassVar[Mapping[str, str]] = {
        **INEXACT_WITH,
        "class_weights": "it has the class-balanced weights built in",
    }
    lr: Tensor
    class_weights: Tensor

    class Settings(Meta.Settings):
        beta: float = Field(0.9999, ge=0, lt=1)
        lr: float = Field(0.01, ge=0)
        inner_lr: float | None = Field(None, gt=0)
        # Images of each identity that make up the meta set, and are not trained on.
        held_out: int = Field(1, ge=1)

    @classmethod
    def images_held_out(cls, settings: Settings) -> int:
        return settings.held_out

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
        self._tally, self.batches = Tally({}), epoch.meta_batches(self.context.batch_size)

    def forward(self, step: Step) -> Adjustment:
        weight = self.class_weights[step.batch.identity].to(step.features.dtype)
        if self.settings.lr:
            # The authors' pseudo-update descends the sum of the losses, not their mean.
            inner_lr = (self.settings.inner_lr or step.lr) * len(weight)
            look = LookAhead(step, weight, inner_lr, learns="weight")
            images, batch = next(self.batches)
            direction = look.direction(
                step.network.worker.shard(images), lambda f: look.head_ahead(f, batch).mean()
            )
            weight = (weight - self.lr * finite(look.gradient(direction))).clamp(min=0)
        self._tally.add("weight", weight.mean())
        return Adjustment(weight=weight)

    def curves(self) -> dict[str, float]:
        return self._tally.curves()
