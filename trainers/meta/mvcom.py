"""MvCoM: a class-volume margin, plus a meta-learned residual per variation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from analysis.io.tables import column_key
from trainers.backbones.base import RANDOM_DROPS
from trainers.component import AutoVariations, Context, OnlyWith, Problem
from trainers.heads.cosface import CosFace
from trainers.identifiers import random_stream
from trainers.meta.base import Epoch, Meta
from trainers.meta.form import LAGGED, MIXED, PER_VARIATION, POOL_MULTIPLES, Schedule, sizes
from trainers.meta.look_ahead import INEXACT_WITH, finite
from trainers.meta.mixed import Lagged, Mixed
from trainers.meta.per_variation import PerVariation
from trainers.meta.tally import Tally
from trainers.meta.variation_classifiers import VariationClassifiers
from trainers.objective import Adjustment
from trainers.recipe import PRETRAINED
from trainers.step import Prepared, Step

_PAPER_VARIATIONS = ("group", "pose", "blur", "occlusion")
_MAX_MARGIN = 0.8
_RMS_MOMENTUM = 0.99
_FORMS = {MIXED: Mixed, LAGGED: Lagged, PER_VARIATION: PerVariation}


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
    2. Embed a random pool from the meta set. For each variation, let training samples in turn take
       the unused pool sample whose g_k logits lie farthest from their own.
    3. Differentiate L_k, the cross-entropy of g_k on those samples at W', with respect to each
       margin, and descend.
    4. Take the real step from W, with the new margins held constant.
    5. Train each g_k on training images, with all classes of its variation weighing the same.

        W' = W - η dL(W, m) / dW
        G_jk = d L_k(W') / d m_j
        r_jk = -τ G_jk / RMS_k    with `scaling: normalised`
               -τ λ_k G_jk        with `scaling: raw`

    RMS_k is a moving average of the batch's root mean square of G_jk. Each r_jk is then clipped as
    `clip` says. `form: per_variation` computes exactly this. The cheaper forms estimate the sum
    over k at once, from one small pool and a meta gradient that is averaged over the steps:

        G_j = d/dm_j Σ_k λ_k L_k(W') / S_k
        Σ_k λ_k r_jk = -τ ‖λ‖ G_j / RMS

    S_k is the size of L_k's gradient at the pool's normalised embeddings. Under `scaling: raw` the
    sum is -τ d/dm_j Σ_k λ_k² L_k(W'). It is clipped as a whole, with Σ_k λ_k times the bound.

    Written from an imperfect translation of the paper, which gives no rates, and for which we found
    no code. These are ours: the forms, the normalisation, the clipping, the pool, the classifiers'
    optimiser, and the use with angular heads.
    """

    name = "mvcom"
    looks_ahead = True
    needs = frozenset({"margin"})
    excludes: ClassVar[Mapping[str, str]] = {
        **INEXACT_WITH,
        "class_volume_margin": "both give identities with few images a larger margin",
    }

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
        form: Literal["mixed", "lagged", "per_variation"] = "mixed"
        """How the meta gradient is computed. `per_variation` is exact, and by far the dearest.
        `mixed` serves all variations with one small meta batch. `lagged` is cheaper still: its
        direction comes from the steps before.
        """
        momentum: Annotated[float, OnlyWith("form", (MIXED, LAGGED))] = Field(0.85, ge=0, lt=1)
        """The weight of the earlier steps in the meta batch's gradient, and in its RMS."""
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
        """Take a meta step every so many steps, with r = 0 in between."""
        batch_size: int | None = Field(None, ge=1)
        """How many images each variation mines. `none` is the trial's batch size under
        `per_variation`. Otherwise it makes the pool half of that size, or three eighths under
        `lagged`. Those two forms mine fewer where the pool would be larger than a batch.
        """
        pool: int | None = Field(None, ge=1, le=1000)
        """The size of the pool that is mined, as a multiple of the mined batch. `none` is 4 under
        `per_variation`, and otherwise 2.
        """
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
        pool = settings["pool"] or POOL_MULTIPLES[settings["form"]]
        return settings | {"variations": names, "weights": weights, "pool": pool}

    @classmethod
    def needs_with(cls, settings: Settings) -> frozenset[str]:
        is_exact = settings.form == PER_VARIATION and settings.layers == "all"
        return cls.needs | {"forward_mode"} if is_exact and cls.variations(settings) else cls.needs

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
        if size > context.batch_size:
            text = f"meta.batch_size {size} must be at most batch_size, {context.batch_size}"
            yield Problem(text, "meta.batch_size")
        elif size % context.workers and settings.form == PER_VARIATION:
            text = f"meta.batch_size {size} must be a multiple of the {context.workers} worker(s)"
            yield Problem(text, "meta.batch_size")

    @classmethod
    def extra_passes(cls, settings: Settings, context: Context) -> float:
        if not (count := len(cls.variations(settings))):
            return 0
        mined, pool = (size / context.batch_size for size in sizes(settings, context.batch_size))
        if settings.form == PER_VARIATION:
            passes, in_trunk = pool + count * mined, 2 + count * (3 * mined + 3)
        else:
            passes, in_trunk = pool, 3 * pool + (3 if settings.form == MIXED else 1)
        return (passes + (in_trunk if settings.layers == "all" else 0)) / settings.every

    @classmethod
    def saved_copies(cls, settings: Settings) -> int:
        return int(bool(cls.variations(settings)) and settings.form != PER_VARIATION)

    @classmethod
    def is_replayable(cls, settings: Settings, context: Context) -> bool:
        if not cls.variations(settings):
            return True
        # Within a graph, a second pass cannot be seeded to drop the same units as the first.
        # An adapter, or a model from a file, may have random layers that no setting shows.
        trial = context.trial
        drops = any(trial.get(f"backbone.{key}") for key in RANDOM_DROPS)
        may_draw = drops or trial["adapter"] or trial["backbone"] == PRETRAINED
        return settings.form != PER_VARIATION and settings.every == 1 and not may_draw

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self._classes = {name: context.variations[name] for name in self.variations(settings)}
        self._tally = Tally(self._classes)
        images = context.identity_sizes
        margins = settings.alpha / images**0.25
        self.set_constant("class_margins", settings.base_margin + margins)
        self.set_constant("mean_class_margin", margins @ images / images.sum())
        self.set_constant("weights", [settings.weights[name] for name in self._classes])
        rows = len(self._classes)
        if self._classes:
            self.classifiers = VariationClassifiers(
                self._classes, context.embedding_size, settings.classifier_lr
            )
            self.form = _FORMS[settings.form](settings, context.batch_size, self.classifiers)
            rows = rows if settings.form == PER_VARIATION else 1
        self.register_buffer("gradient_rms", torch.zeros(rows))

    def before_epoch(self, epoch: Epoch) -> None:
        self._tally.clear()
        warmup = self.settings.warmup
        if warmup is None:
            warmup = min(1, self.context.epochs / 3)
        self._seed, self._schedule = epoch.seed, Schedule(epoch, self.settings.every, warmup)
        if self._classes:
            self.form.before_epoch(epoch, self._schedule)

    def is_steady(self, number: int) -> bool:
        return not self._classes or self._looks_at(number)

    def prepare_step(self, number: int, lr: Tensor) -> Prepared:
        if not self._learns_at(number):
            return {}
        prepared = {**self.form.prepare(self._looks_at(number)), "lr": lr}
        if self.settings.shuffle:
            order = random_stream(self._seed, "shuffle", number).permutation(
                self.context.batch_size
            )
            prepared["order"] = torch.from_numpy(order).to(lr.device, non_blocking=True)
        return prepared

    def forward(self, step: Step) -> Adjustment:
        margin = self.class_margins[step.batch.identity].to(step.features.dtype)
        self._pending_rms = self.gradient_rms
        if self._looks_at(step.number):
            residual = self._residual(step, self.offset(step, margin))
            margin = margin + residual.to(margin.dtype)
        self._tally.add("margin", margin.clamp(0, _MAX_MARGIN).mean())
        return Adjustment(margin=self.offset(step, margin))

    def after_update(self, step: Step) -> None:
        self.gradient_rms.copy_(self._pending_rms)
        if self._learns_at(step.number):
            for name, accuracy in self.form.teach_classifiers(step).items():
                self._tally.add(f"classifier_accuracy/{name}", accuracy)
        if self._looks_at(step.number):
            self.form.after_update(step, self._inner_lr(step), self.weights)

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

    def _learns_at(self, number: int) -> bool:
        return bool(self._classes) and number in self._schedule.learning

    def _looks_at(self, number: int) -> bool:
        return bool(self._classes) and number in self._schedule.looking

    def _inner_lr(self, step: Step) -> Tensor:
        return self.inner_lr if self.settings.inner_lr else step.prepared_tensor("lr")

    def _residual(self, step: Step, offset: Tensor) -> Tensor:
        """The weighted sum of the variations' residuals, as [B]."""
        gradients = finite(self.form.gradients(step, offset, self._inner_lr(step), self.weights))
        weights, is_raw = self.weights.to(gradients.dtype), self.settings.scaling == "raw"
        scaled = gradients if is_raw else self._normalised(gradients)
        if self.form.is_combined:
            # As large as the weighted sum of independent residuals would be.
            total = self._clipped(
                -self.lr * (1 if is_raw else weights.norm()) * scaled[0], weights.sum()
            )
            parts = total.expand(len(weights), -1)
        else:
            parts = self._clipped(-self.lr * (weights[:, None] if is_raw else 1) * scaled, 1)
            total = weights @ parts
        if self.settings.shuffle:
            order = step.prepared_tensor("order")
            total, parts = total[order], parts[:, order]
        for name, part in zip(self._classes, parts, strict=True):
            self._tally.add_residuals(name, step.batch.variations[name], part)
        return total

    def _normalised(self, gradients: Tensor) -> Tensor:
        rms = gradients.square().mean(1).sqrt()
        # An averaged direction starts out noisy, and so large. Its RMS must forget that as quickly.
        momentum = _RMS_MOMENTUM if self.settings.form == PER_VARIATION else self.settings.momentum
        averaged = momentum * self.gradient_rms + (1 - momentum) * rms
        self._pending_rms = torch.where(self.gradient_rms > 0, averaged, rms)
        return gradients / (self._pending_rms[:, None] + 1e-12)

    def _clipped(self, residuals: Tensor, widened: Tensor | float) -> Tensor:
        if self.settings.clip is None:
            return residuals
        bound = self.max_residual * widened
        return residuals.clamp(-bound if self.settings.clip == "symmetric" else 0 * bound, bound)
