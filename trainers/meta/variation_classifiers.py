"""A linear classifier per variation, and the mining that is done with their logits."""

from collections.abc import Mapping, Sequence
from typing import Any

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
        self._optimizer = torch.optim.Adam(self.parameters(), lr, fused=True, capturable=True)

    def forward(self, variation: str, features: Tensor) -> Tensor:
        return self.layers[self._positions[variation]](functional.normalize(features))

    def loss(self, variation: str, features: Tensor, labels: Tensor) -> Tensor:
        return labelled_cross_entropy(self(variation, features), labels)

    def learn(
        self, batches: Mapping[str, tuple[Tensor, Tensor]], balance: bool = False
    ) -> dict[str, Tensor]:
        """Take one step on each variation's embeddings and labels. Returns prior accuracies.

        With `balance`, every class in a batch weighs the same, in the loss and in the accuracy.
        """
        accuracies, losses = {}, []
        for name, (features, labels) in batches.items():
            logits = self(name, features)
            classes = torch.arange(logits.shape[1], device=labels.device)
            members = (labels[:, None] == classes).to(logits.dtype)
            if balance:
                members = members / members.sum(0).clamp(min=1)
            total = members.sum().clamp(min=1)
            accuracies[name] = members.gather(1, logits.argmax(1, keepdim=True)).sum() / total
            losses.append(-(members * logits.log_softmax(1)).sum() / total)
        self._optimizer.zero_grad()
        torch.stack(losses).sum().backward()
        self._optimizer.step()
        return accuracies

    @torch.no_grad()
    def mine(
        self, anchors: Tensor, pool: Tensor, labels: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        """By variation: for each anchor in turn, the unused sample whose logits lie farthest.

        Without "unused", nearly all anchors would take the same few extreme samples of the pool.
        """

        def distances(name: str) -> Tensor:
            apart = (self(name, anchors)[:, None] - self(name, pool)).norm(dim=2).nan_to_num()
            return apart.masked_fill(labels[name][: len(pool)] == UNLABELLED, -1)

        # [anchors, variations, pool]
        table, picks = torch.stack([distances(name) for name in self._positions], 1), []
        used = torch.zeros_like(table[0])
        for row in table:
            picks.append((row + used).argmax(1, keepdim=True))
            used.scatter_(1, picks[-1], -torch.inf)
        return dict(zip(self._positions, torch.cat(picks, 1), strict=True))

    def get_extra_state(self) -> Any:
        return self._optimizer.state_dict()

    def set_extra_state(self, state: Any) -> None:
        self._optimizer.load_state_dict(state)
