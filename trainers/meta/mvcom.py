"""MvCoM: a class-volume margin, plus a meta-learned residual per variation."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from analysis.io.tables import column_key
from trainers.component import AutoVariations, Batch, Context, Problem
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
    """Larger margins for identities with few images, and for samples that a meta set favours.

    Paper: Liu et al., "Learning to Learn across Diverse Data Biases in Deep Face Recognition", CVPR
    2022.

        m_j = clip(base_margin + alpha / n_j^(1/4) + Σ_k λ_k r_jk, 0, 0.8)
        target logit = s (cos θ_j - m_j)

    Sample j's identity has n_j training images. k runs over the variations, such as group, pose,
    blur and occlusion, and r_jk is a residual margin. Under `cosface` and `softmax`, m_j replaces
    the head's margin. Any other head keeps its own, and its target cosine is lowered by m_j less
    the mean of alpha / n^(1/4) over the training images.

    Each variation has a linear classifier g_k on the normalised embedding. The meta set,
    `data.meta`, shares no identity with training and supplies only variation labels. Each meta step
    computes the residuals afresh:

    1. Pseudo-update a copy of the backbone's weights W by plain SGD on the training loss L, with
       all residuals at 0.
    2. Embed a random pool from the meta set. For each variation, let each training sample in turn
       take the unused pool sample whose g_k logits lie farthest from its own.
    3. Differentiate L_k, the cross-entropy of g_k on those samples at W', with respect to each
       margin, and descend.
    4. Take the real step from W, with the new margins held constant.
    5. Train each g_k on a training batch in which all classes of its variation are equally likely.

        W' = W - η dL(W, m) / dW
        G_jk = d L_k(W') / d m_j
        r_jk = -τ G_jk / RMS_k    with `scaling: normalised`
               -τ λ_k G_jk        with `scaling: raw`

    RMS_k is a moving average of the batch's root mean square of G_jk. Each r_jk is then clipped as
    `clip` says.

    Written from an imperfect translation of the paper, which gives no rates, and for which we found
    no code. These are ours: one gradient per variation, the normalisation, the clipping, the pool,
    the classifiers' optimiser, and the use with angular heads.
    """

    name = "mvcom"
    needs = frozenset({"margin"})
    excludes: ClassVar[Mapping[str, str]] = {
        **INEXACT_WITH,
        "class_volume_margin": "both give identities with few images a larger margin",
    }
    look_ahead: type[LookAhead] = LookAhead

    class Settings(Meta.Settings):
        alpha: float = Field(0.45, ge=0, le=2)
        """The size of the class-volume margin, alpha / n^(1/4)."""
        base_margin: float = Field(0.0, ge=0, le=_MAX_MARGIN)
        """A constant that is added to every margin. The paper has none."""
        variations: AutoVariations = "auto"
        """The variations k. `auto` takes those of `group`, `pose`, `blur` and `occlusion` that have
        labels. Any column of a label table can be named too. `blur` and `occlusion` get their
        labels from `augment`. Naming one that has no labels is an error.
        """
        weights: dict[str, NonNegativeFloat] = Field(default_factory=dict)
        """λ_k by variation, as `weights.<variation>`. A variation that is not named has weight 1.
        """
        lr: float = Field(0.2, ge=0)
        """τ, the meta learning rate. Under `normalised` scaling it is the residuals' typical size.
        0 is the control with only the class-volume margin, and needs no meta set.
        """
        inner_lr: float | None = Field(0.03, gt=0)
        """η, the rate of the pseudo-update. `none` is the optimiser's current learning rate."""
        classifier_lr: float = Field(0.03, gt=0)
        """Adam's learning rate for the classifiers g_k."""
        scaling: Literal["normalised", "raw"] = "normalised"
        """`normalised` divides the meta gradient by its running RMS. `raw` is the paper's form,
        whose residuals shrink as η falls and as the batch grows.
        """
        clip: Literal["positive", "symmetric"] | None = "positive"
        """`positive` keeps each residual between 0 and `max_residual`, and `symmetric` within
        `max_residual` of 0. `none` leaves it unclipped.
        """
        max_residual: float = Field(0.3, gt=0)
        """The bound that `clip` puts on each r_jk."""
        warmup: float | None = Field(None, ge=0)
        """Epochs before the first meta step, with no residuals, while the classifiers
        learn. `none` is one epoch, or a third of the run if that is shorter.
        """
        shuffle: bool = False
        """A control: shuffle the residuals among the batch's samples."""
        every: int = Field(1, ge=1)
        """Take a meta step every so many steps, with r = 0 in between. The gradient stays exact."""
        batch_size: int | None = Field(None, ge=1)
        """The size of the mined batches and of the classifiers' batches. `none` is the trial's."""
        pool: int = Field(4, ge=1, le=1000)
        """The size of the pool that is mined, as a multiple of the mined batch."""
        layers: Literal["all", "neck"] = "all"
        """Which weights the pseudo-update moves. `neck` moves only the layers after the
        convolutions, which is cheaper but approximates the gradient.
        """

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
    def needs_with(cls, settings: Settings) -> frozenset[str]:
        looks_ahead = cls.variations(settings) and settings.layers == "all"
        return cls.needs | {"forward_mode"} if looks_ahead else cls.needs

    @classmethod
    def inert_keys(cls, trial: Mapping[str, Any]) -> Iterator[str]:
        if trial["head"] == CosFace.name:
            yield "head.margin"
        if not trial["meta.lr"]:
            used = ("meta.alpha", "meta.base_margin", "meta.lr")
            yield from (key for key in trial if key.startswith("meta.") and key not in used)

    @classmethod
    def variations(cls, settings: Settings) -> Sequence[str]:
        """Empty for the control with `lr: 0`, which therefore needs no meta set."""
        return settings.variations if settings.lr else ()

    @classmethod
    def problems(cls, settings: Settings, context: Context) -> Iterator[Problem]:
        if (settings.warmup or 0) >= context.epochs and cls.variations(settings):
            text = f"meta.warmup {settings.warmup:g} leaves none of the {context.epochs} epochs"
            yield Problem(text, "meta.warmup", "epochs")
        size = settings.batch_size or context.batch_size
        if size > context.batch_size or size % context.workers:
            yield Problem(
                f"meta.batch_size {size} must be at most batch_size, {context.batch_size}, and a "
                f"multiple of the {context.workers} worker(s)",
                "meta.batch_size",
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
        first = epoch.steps.start + epoch.done
        learned, looked = bisect_left(self._learning, first), bisect_left(self._looking, first)
        names = list(self._classes)
        self._rebalanced = epoch.train.feed_rebalanced(
            names * len(self._learning), self._size, stream, len(names) * learned
        )
        if epoch.meta is not None:
            size = self.settings.pool * self._size
            self.pools = epoch.meta.feed_evenly(len(self._looking), size, names, stream, looked)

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

    def curves_so_far(self) -> dict[str, Any]:
        return self._tally.state_dict()

    def resume_curves(self, saved: dict[str, Any], device: torch.device) -> None:
        self._tally.load_state_dict(saved, device)

    def offset(self, step: Step, margin: Tensor) -> Tensor:
        """What to subtract from the target cosine on top of the head's own margin.

        `margin` replaces a CosFace-style margin. Any other head keeps its own margin on average.
        """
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
            # Embed in chunks of the training batch's size, which is known to fit in memory.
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
