"""The interface of a meta-learner."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from analysis.errors import InputError
from trainers.batches.feeder import Batches, Feeder
from trainers.component import Context, LossComponent
from trainers.objective import Adjustment
from trainers.step import Step


@dataclass(frozen=True)
class Epoch:
    """What a meta-learner needs to draw batches of its own."""

    steps: range
    """The numbers of this epoch's steps, counted from the start of the run."""
    seed: int
    train: Feeder
    meta: Feeder | None
    """Feeds `data.meta` or the held-out images. Every rank gets whole batches, not shards."""
    done: int = 0
    """How many of the `steps` were taken before the checkpoint that this epoch resumes from."""

    def meta_batches(self, size: int) -> Batches:
        """For each step still to take, random images of the meta set and their labels."""
        if self.meta is None:
            raise InputError("a meta set needs the class's `variations` or `images_held_out`")
        stream = (self.seed, self.steps.start)
        return self.meta.feed_evenly(len(self.steps), size, (), stream, self.done)


class Meta(LossComponent):
    """A meta-learner, which sets each sample's margin or weight before the loss is computed.

    It must train its own parameters, which the run's optimiser leaves alone. If it names any
    `variations`, it gets `data.meta` as its meta set.
    """

    @classmethod
    def images_held_out(cls, settings: Any) -> int:
        """How many images of each training identity form its meta set, in place of `data.meta`."""
        return 0

    @classmethod
    def extra_passes(cls, settings: Any, context: Context) -> float:
        """Its cost per step, in forward passes of a batch. Only `plan`'s estimates use it."""
        return 0

    def before_epoch(self, epoch: Epoch) -> None:
        """Prepare the epoch, for example by opening a stream of meta batches."""

    def forward(self, step: Step) -> Adjustment:
        """The margins or weights for this step's whole batch. They must agree on all ranks."""
        raise NotImplementedError

    def after_update(self, step: Step) -> None:
        """Update state, once the network has taken its real step."""

    def curves(self) -> Mapping[str, float]:
        """What to log for the epoch that has just ended."""
        return {}

    def curves_so_far(self) -> dict[str, Any]:
        """What `curves` has gathered outside buffers, for a checkpoint within the epoch."""
        return {}

    def resume_curves(self, saved: dict[str, Any], device: torch.device) -> None:
        """Take up what `curves_so_far` returned. It is called after `before_epoch`."""
