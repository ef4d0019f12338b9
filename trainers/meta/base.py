"""The interface of a meta-learner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from analysis.errors import InputError
from trainers.batches.feeder import Batches, Feeder
from trainers.component import Context, LossComponent
from trainers.objective import Adjustment
from trainers.step import Step


@dataclass(frozen=True)
class Epoch:
    """What a meta-learner needs to draw batches of its own."""

    # The run's steps that make up this epoch.
    steps: range
    seed: int
    train: Feeder
    # Of `data.meta`, or of the held-out images. It feeds whole batches to every worker.
    meta: Feeder | None

    def meta_batches(self, size: int) -> Batches:
        """For each step, random images of the meta set and their labels."""
        if self.meta is None:
            raise InputError("a meta set needs the class's `variations` or `images_held_out`")
        return self.meta.feed_evenly(len(self.steps), size, (), (self.seed, self.steps.start))


class Meta(LossComponent):
    """Its parameters are its own to train: the run's optimiser leaves them alone.

    If it names any `variations`, it gets `data.meta` as its meta set.
    """

    @classmethod
    def images_held_out(cls, settings: Any) -> int:
        """How many images of each training identity it takes as its meta set instead."""
        return 0

    @classmethod
    def extra_passes(cls, settings: Any, context: Context) -> float:
        """What it adds to a step, in forward passes of a batch. Only estimates use it."""
        return 0

    def before_epoch(self, epoch: Epoch) -> None:
        pass

    def forward(self, step: Step) -> Adjustment:
        raise NotImplementedError

    def after_update(self, step: Step) -> None:
        """Update state, once the network has taken its real step."""

    def curves(self) -> Mapping[str, float]:
        """What to log for the epoch that has just ended."""
        return {}
