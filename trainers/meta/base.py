"""The interface of a meta-learner."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from trainers.component import Batch, Context, LossComponent
from trainers.data.feeder import Feeder
from trainers.network import Network
from trainers.objective import Objective


@dataclass(frozen=True)
class Epoch:
    """What a meta-learner needs to draw batches of its own."""

    # The run's steps that make up this epoch.
    steps: range
    seed: int
    train: Feeder
    # Of the held-out identities. It feeds whole batches to every worker.
    meta: Feeder | None


@dataclass(frozen=True)
class Step:
    """A training step, after the forward pass and before the loss."""

    number: int
    lr: float
    network: Network
    objective: Objective
    batch: Batch
    # This worker's shard.
    images: Tensor
    feature_map: Tensor
    # The whole batch, with the graph that the real update will use.
    features: Tensor
    # What a loss is multiplied by so that its gradient survives float16.
    loss_scale: Tensor


@dataclass(frozen=True)
class Adjustment:
    """Per sample: a margin to add to the head's, and a factor on the loss."""

    margin: Tensor | None = None
    weight: Tensor | None = None


class Meta(LossComponent):
    """Its parameters are its own to train: the run's optimiser leaves them alone."""

    @classmethod
    def variations(cls, settings: Any) -> Sequence[str]:
        """The variations that it needs labelled. If there are any, it gets the meta set."""
        return ()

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
