"""A training step as adapters and meta-learners see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from torch import Tensor

from trainers.component import Batch
from trainers.network import Network
from trainers.objective import NO_ADJUSTMENT, Adjustment, Objective

# What a meta-learner's `prepare_step` hands to a step.
Prepared = Mapping[str, Tensor | Batch]


@dataclass(frozen=True)
class Step:
    """A training step between the forward pass and the loss."""

    number: int
    lr: float
    network: Network
    objective: Objective
    batch: Batch
    images: Tensor
    """This rank's shard of the batch."""
    feature_map: Tensor
    """The trunk's output for this rank's shard."""
    features: Tensor
    """The whole batch's embeddings, with the autograd graph that the real update will use."""
    loss_scale: Tensor
    """The gradient scaler's factor, which keeps float16 gradients from underflowing. Otherwise 1.
    """
    adjustment: Adjustment = NO_ADJUSTMENT
    """What the adapter returned from `adjust`, if there is an adapter."""
    adapter_seed: int = 0
    """Seeds `adjust`, so that calling it again in this step gives the same result."""
    prepared: Prepared = field(default_factory=dict)

    def prepared_tensor(self, name: str) -> Tensor:
        tensor = self.prepared[name]
        assert isinstance(tensor, Tensor)
        return tensor

    def prepared_batch(self, name: str) -> tuple[Tensor, Batch]:
        """The images and labels that `named_batch` was given."""
        labels = self.prepared[f"{name}/labels"]
        assert isinstance(labels, Batch)
        return self.prepared_tensor(name), labels


def named_batch(name: str, batch: tuple[Tensor, Batch]) -> Prepared:
    return {name: batch[0], f"{name}/labels": batch[1]}
