"""MvCoM (Liu et al. 2022): a class-volume margin, plus a meta-learned residual per variation."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from analysis.io.tables import column_key
from trainers.component import AutoVariations, Batch, Context
from trainers.heads.cosface import CosFace
from trainers.identifiers import random_stream
from trainers.meta.base import Epoch, Meta
from trainers.meta.look_ahead import INEXACT_WITH, Direction, LookAhead, finite, weighted_sum
from trainers.meta.tally import Tally
from trainers.meta.variation_classifiers import VariationClassifiers
from trainers.objective import Adjustment
from trainers.step import Step

_PAPER_VARIATIONS = ("group", "pose", "blur", "occlusion")
_MAX_MARGIN = 0.8
_RMS_MOMENTUM = 0.99


class MvCoM(Meta):
    """Larger margins for identities with few images, and for samples that a meta set favours."""

    name = "mvcom"
    needs = frozenset({"margin"})
    excludes: ClassVar[Mapping[str, str]] = {
        **INEXACT_WITH,
        "class_volume_margin": "both give identities with few images a larger margin",
    }
    look_ahead: type[LookAhead] = LookAhead
    lr: Tensor
    max_residual: Tensor
    weights: Tensor
    class_margins: Tensor
    mean_class_margin: Tensor
    gradient_rms: Tensor

    class Settings(Meta.Settings):
        alpha: float = Field(0.45, ge=0, le=2)
        base_margin: float = Field(0.0, ge=0, le=_MAX_MARGIN)
        variations: AutoVariations = "auto"
        weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
        lr: float = Field(0.2, ge=0)
        # None is the current learning rate.
        inner_lr: float | None = Field(0.03, gt=0)
        classifier_lr: float = Field(0.03, gt=0)
        scaling: Literal["normalised", "raw"] = "normalised"
        clip: Literal["positive", "symmetric"] | None = "positive"
        max_residual: float = Field(0.3, gt=0)
        warmup: float | None = Field(None, ge=0)
        shuffle: bool = False
        # These four trade exactness or frequency for speed.
        every: int = Field(1, ge=1)
        batch_size: int | None = Field(None, ge=1)
        pool: int = Field(4, ge=1)
        layers: Literal["all", "neck"] = "all"

    @classmethod
    def complete(
        cls, settings: dict[str, Any], labelled: Mapping[str, Sequence[str]]
    ) -> dict[str, Any]:
        names = settings["variations"]
        if names == "auto":
            names = sorted(name for name in _PAPER_VARIATIONS if name in labelled)
        given = {column_key(name): weight for name, weight in settings["weights"].items()}
        weights = {name: given.get(name, 1.0) for name in names}
        return settings | {"variations": names, "weights": weights}

    @classmethod
    def inert_keys(cls, trial: Mapping[str, Any]) -> Iterator[str]:
        if trial["head"] == CosFace.name:
            yield "head.margin"
        if not trial["meta.lr"]:
            used = ("meta.alpha", "meta.base_margin", "meta.lr")
            yield from (key for key in trial if key.startswith("meta.") and key not in used)

    @classmethod
    def variations(cls, settings: Settings) -> Sequence[str]:
        """None for the control, which has only the class margin and so needs no meta set."""
        return settings.variations if settings.lr else ()

    @classmethod
    def problems(cls, settings: Settings, context: Context) -> Iterator[str]:
        if (settings.warmup or 0) >= context.epochs and cls.variations(settings):
            yield f"meta.warmup {settings.warmup:g} leaves none of the {context.epochs} epochs"
        size = settings.batch_size or context.batch_size
        if size > context.batch_size or size % context.workers:
            yield (
                f"meta.batch_size {size} must be at most batch_size, {context.batch_size}, and a "
                f"multiple of the {context.workers} worker(s)"
            )

    @classmethod
    def extra_passes(cls, settings: Settings, context: Context) -> float:
        if not (count := len(cls.variations(settings))):
            return 0
        share = (settings.batch_size or context.batch_size) / context.batch_size
        look_ahead = 2 + count * (3 * share + 3) if settings.layers == "all" else 0
        return ((settings.pool + count) * share + look_ahead) / settings.every

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._classes = {name: context.variations[name] for name in self.variations(settings)}
        self._size = settings.batch_size or context.batch_size
        sizes = context.identity_sizes
        margins = settings.alpha / sizes**0.25
        self.set_constant("class_margins", settings.base_margin + margins)
        self.set_constant("mean_class_margin", margins @ sizes / sizes.sum())
        self.set_constant("weights", [settings.weights[name] for name in self._classes])
        self.register_buffer("gradient_rms", torch.zeros(len(self._classes)))
        if self._classes:
            self.classifiers = VariationClassifiers(
                self._classes, context.embedding_size, settings.classifier_lr
            )

    def before_epoch(self, epoch: Epoch) -> None:
        self._tally, self._seed = Tally(self._classes), epoch.seed
        self._learning = [n for n in epoch.steps if self._classes and n % self.settings.every == 0]
        warmup = self.settings.warmup
        if warmup is None:
            warmup = min(1, self.context.epochs / 3)
        self._looking = [n for n in self._learning if n >= warmup * len(epoch.steps)]
        stream = (epoch.seed, "mvcom", epoch.steps.start)
        self._rebalanced = epoch.train.feed_rebalanced(
            list(self._classes) * len(self._learning), self._size, stream
        )
        if epoch.meta is not None:
            size = self.settings.pool * self._size
            self.pools = epoch.meta.feed_evenly(len(self._looking), size, self._classes, stream)

    def forward(self, step: Step) -> Adjustment:
        margin = self.class_margins[step.batch.identity].to(step.features.dtype)
        self._pending_rms = self.gradient_rms
        if step.number in self._looking:
            residual = self._residual(step, self.offset(step, margin))
            margin = margin + residual.to(margin.dtype)
        self._tally.add("margin", margin.clamp(0, _MAX_MARGIN).mean())
        return Adjustment(margin=self.offset(step, margin))

    def after_update(self, step: Step) -> None:
        self.gradient_rms.copy_(self._pending_rms)
        if step.number not in self._learning:
            return
        network, batches = step.network, {}
        with torch.no_grad(), network.evaluating():
            for name in self._classes:
                images, batch = next(self._rebalanced)
                batches[name] = network.worker.gather(network(images)), batch.variations[name]
        for name, accuracy in self.classifiers.learn(batches).items():
            self._tally.add(f"classifier_accuracy/{name}", accuracy)

    def curves(self) -> dict[str, float]:
        return self._tally.curves()

    def offset(self, step: Step, margin: Tensor) -> Tensor:
        """The margin replaces an additive one. Any other head keeps its own, on average."""
        own = step.objective.head.additive_margin()
        return margin.clamp(0, _MAX_MARGIN) - (self.mean_class_margin if own is None else own)

    def _residual(self, step: Step, offset: Tensor) -> Tensor:
        """The weighted sum of the variations' residuals, as [B]."""
        settings = self.settings
        look = self.look_ahead(
            step, offset, settings.inner_lr or step.lr, settings.layers == "neck"
        )
        directions = self.directions(step, look, *next(self.pools))
        if settings.scaling == "raw" and settings.clip is None:
            # The sum is then linear in the directions, so one pass serves all variations.
            combined = weighted_sum(list(directions), self.weights**2)
            total = -self.lr * finite(look.gradient(combined))
            parts = total.expand(len(self._classes), -1)
        else:
            gradients = torch.stack([look.gradient(each) for each in directions])
            parts = self._scale_and_clip(finite(gradients))
            total = self.weights.to(parts.dtype) @ parts
        if settings.shuffle:
            order = random_stream(self._seed, "shuffle", step.number).permutation(len(total))
            total, parts = total[order], parts[:, order]
        for name, part in zip(self._classes, parts, strict=True):
            self._tally.add_residuals(name, step.batch.variations[name], part)
        return total

    def directions(
        self, step: Step, look: LookAhead, images: Tensor, pool: Batch
    ) -> Iterator[Direction]:
        """For each variation, its classifier's loss gradient on a batch mined from the pool."""
        network, worker = step.network, step.network.worker
        with torch.no_grad(), network.evaluating():
            # In parts of the training batch's size, which is known to fit in memory.
            maps = [network.trunk(part) for part in worker.shard(images).split(len(step.images))]
            features = worker.gather(torch.cat([network.neck(part) for part in maps]))
            inputs = worker.gather(torch.cat(maps)) if self.settings.layers == "neck" else images
            del maps
        for name in self._classes:
            labels = pool.variations[name]
            picks = self.classifiers.mine(name, step.features[: self._size], features, labels)
            loss = partial(self.classifiers.loss, name, labels=labels[picks])
            yield look.direction(inputs[worker.shard(picks)], loss)

    def _scale_and_clip(self, gradients: Tensor) -> Tensor:
        """Residuals [variations, B] from the margins' gradients."""
        if self.settings.scaling == "raw":
            residuals = -self.lr * self.weights[:, None].to(gradients.dtype) * gradients
        else:
            rms = gradients.square().mean(1).sqrt()
            averaged = _RMS_MOMENTUM * self.gradient_rms + (1 - _RMS_MOMENTUM) * rms
            self._pending_rms = torch.where(self.gradient_rms > 0, averaged, rms)
            residuals = -self.lr * gradients / (self._pending_rms[:, None] + 1e-12)
        if self.settings.clip is None:
            return residuals
        lowest = -self.max_residual if self.settings.clip == "symmetric" else 0 * self.max_residual
        return residuals.clamp(lowest, self.max_residual)
