"""A training step as adapters and meta-learners see it."""

from dataclasses import dataclass

from torch import Tensor

from trainers.component import Batch
from trainers.network import Network
from trainers.objective import NO_ADJUSTMENT, Adjustment, Objective


@dataclass(frozen=True)
class Step:
    """After the forward pass and before the loss."""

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
    # The adapter's, if there is one.
    adjustment: Adjustment = NO_ADJUSTMENT
