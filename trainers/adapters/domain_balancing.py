"""The residual module of Domain Balancing. It needs the head of the same name."""

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from trainers.adapters.base import Adapter, pooled
from trainers.backbones.base import Backbone
from trainers.heads.domain_balancing import DomainBalancingLike
from trainers.objective import Adjustment
from trainers.step import Step


class ResidualBalancing(Adapter):
    """Adds a residual to the embedding, gated by an estimate of how rare the face's domain is.

    Paper: Cao et al., "Domain Balancing: Face Recognition on Long-Tailed Domains", CVPR 2020.

        embedding = f + gate R(f)
        added loss = weight * (gate - β)^2

    R has two linear layers, and its output starts at 0. The gate is computed from the feature map's
    channel means, and learns the β of `head: domain_balancing_like`. `model.pt` holds the adapter
    too. Our stand-in, written from third parties' accounts.
    """

    name = "domain_balancing_like"
    needs = frozenset({"domain_rarity"})
    changes_embeddings = True

    class Settings(Adapter.Settings):
        weight: float = Field(0.01, ge=0)
        """The weight of the gate's regression loss."""

    def wrap(self, backbone: Backbone) -> None:
        super().wrap(backbone)
        width = self.context.embedding_size
        self.gate = nn.Linear(self.feature_map_shape()[0], 1)
        self.residual = nn.Sequential(
            nn.Linear(width, width),
            nn.BatchNorm1d(width),
            nn.PReLU(),
            last := nn.Linear(width, width),
        )
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def neck(self, feature_map: Tensor) -> Tensor:
        features = self.backbone.neck(feature_map)
        return features + self._rarity(feature_map) * self.residual(features)

    def adjust(self, step: Step) -> Adjustment:
        head = step.objective.head
        assert isinstance(head, DomainBalancingLike)
        estimate = step.network.worker.gather(self._rarity(step.feature_map))[:, 0]
        return Adjustment(loss=self.weight * functional.mse_loss(estimate, head.rarity(step.batch)))

    def _rarity(self, feature_map: Tensor) -> Tensor:
        return functional.softplus(self.gate(pooled(feature_map)))
