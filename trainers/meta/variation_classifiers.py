"""A linear classifier per variation, and the mining that is done with their logits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.data.variations import UNLABELLED
from trainers.objective import labelled_cross_entropy


class VariationClassifiers(nn.Module):
    """MvCoM's classifiers g_k, with their own optimiser, whose state is checkpointed with them."""

    def __init__(
        self, classes: Mapping[str, Sequence[str]], embedding_size: int, lr: float
    ) -> None:
        super().__init__()
        # By position, since a column's name may not be a valid name for a module.
        self._positions = {name: position for position, name in enumerate(classes)}
        self.layers = nn.ModuleList(nn.Linear(embedding_size, len(c)) for c in classes.values())
        # Start at zero, so that random weights do not steer the mining in the first steps.
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        self._optimizer = torch.optim.Adam(self.parameters(), lr)

    def forward(self, variation: str, features: Tensor) -> Tensor:
        return self.layers[self._positions[variation]](functional.normalize(features))

    def loss(self, variation: str, features: Tensor, labels: Tensor) -> Tensor:
        return labelled_cross_entropy(self(variation, features), labels)

    def learn(self, batches: Mapping[str, tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
        """Take one step on each variation's embeddings and labels. Returns prior accuracies."""
        accuracies = {
            name: (self(name, features).argmax(1) == labels).float().mean()
            for name, (features, labels) in batches.items()
        }
        self._optimizer.zero_grad()
        torch.stack([self.loss(name, *batch) for name, batch in batches.items()]).sum().backward()
        self._optimizer.step()
        return accuracies

    @torch.no_grad()
    def mine(self, variation: str, anchors: Tensor, pool: Tensor, labels: Tensor) -> Tensor:
        """For each anchor in turn, the unused sample of the pool whose logits lie farthest.

        Without "unused", nearly all anchors would take the same few extreme samples.
        """
        logits = self(variation, anchors)[:, None] - self(variation, pool)
        distances = logits.norm(dim=2).nan_to_num().masked_fill(labels == UNLABELLED, -1)
        table, picks = distances.cpu().numpy(), []
        for row in table:
            picks.append(int(row.argmax()))
            table[:, picks[-1]] = -np.inf
        return torch.tensor(picks, device=pool.device)

    def get_extra_state(self) -> Any:
        return self._optimizer.state_dict()

    def set_extra_state(self, state: Any) -> None:
        self._optimizer.load_state_dict(state)
