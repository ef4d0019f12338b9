"""What MvCoM's ways to compute the margins' gradient have in common."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from trainers.meta.base import Epoch
from trainers.meta.variation_classifiers import VariationClassifiers
from trainers.step import Prepared, Step, named_batch

MIXED, LAGGED, PER_VARIATION = "mixed", "lagged", "per_variation"
POOL = "pool"
# The default pool as a share of the training batch.
_POOL_SHARES = {MIXED: 0.5, LAGGED: 0.375}
# The default pool as a multiple of the mined batch. A quarter of a small pool is too few images.
POOL_MULTIPLES = {MIXED: 2, LAGGED: 2, PER_VARIATION: 4}


def sizes(settings: Any, batch_size: int) -> tuple[int, int]:
    """How many images each variation mines, and from a pool of how many."""
    if settings.form == PER_VARIATION:
        mined = settings.batch_size or batch_size
        return mined, settings.pool * mined
    wanted = settings.pool * (settings.batch_size or 0) or _POOL_SHARES[settings.form] * batch_size
    # The whole pool is differentiated at once, beside the training batch, so memory limits it.
    pool = max(1, min(int(wanted), batch_size))
    return max(1, pool // settings.pool), pool


class Schedule:
    """At which of an epoch's steps the classifiers learn, and at which the margins do too."""

    def __init__(self, epoch: Epoch, every: int, warmup_epochs: float) -> None:
        self.learning = [number for number in epoch.steps if number % every == 0]
        self.looking = [n for n in self.learning if n >= warmup_epochs * len(epoch.steps)]
        self.stream = (epoch.seed, "mvcom", epoch.steps.start)
        # How many of each came before the checkpoint that the epoch resumes from.
        first = epoch.steps.start + epoch.done
        self.learned = bisect_left(self.learning, first)
        self.looked = bisect_left(self.looking, first)


class Form(nn.Module):
    def __init__(self, settings: Any, batch_size: int, classifiers: VariationClassifiers) -> None:
        super().__init__()
        self.settings, self.names = settings, list(settings.variations)
        self.mined_size, self.pool_size = sizes(settings, batch_size)
        self.neck_only = settings.layers == "neck"
        # In a tuple, so that they are not saved a second time as a part of this module.
        self._shared: Sequence[VariationClassifiers] = (classifiers,)

    @property
    def classifiers(self) -> VariationClassifiers:
        return self._shared[0]

    @property
    def is_combined(self) -> bool:
        """Whether `gradients` gives one row for the weighted sum, and not one per variation."""
        return True

    def before_epoch(self, epoch: Epoch, schedule: Schedule) -> None:
        assert epoch.meta is not None
        self.pools = epoch.meta.feed_evenly(
            len(schedule.looking), self.pool_size, self.names, schedule.stream, schedule.looked
        )

    def prepare(self, is_looking: bool) -> Prepared:
        """The batches for a step at which the classifiers learn."""
        return named_batch(POOL, next(self.pools)) if is_looking else {}

    def gradients(self, step: Step, offset: Tensor, inner_lr: Tensor, weights: Tensor) -> Tensor:
        """G as [rows, B], at the margins `offset`. `weights` are the variations' λ."""
        raise NotImplementedError

    def after_update(self, step: Step, inner_lr: Tensor, weights: Tensor) -> None:
        """End a meta step."""

    def teach_classifiers(self, step: Step) -> dict[str, Tensor]:
        """Take one step with each classifier. Returns its accuracy before that."""
        raise NotImplementedError
