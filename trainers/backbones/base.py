"""The interface of a backbone."""

from pydantic import Field
from torch import Tensor, nn

from trainers.component import Component


class Backbone(Component, nn.Module):
    """Maps RGB images in [-1, 1] to embeddings that are not normalised."""

    class Settings(Component.Settings):
        embedding_size: int = Field(512, ge=2, le=65536)

    def trunk(self, images: Tensor) -> Tensor:
        """Images [B, 3, S, S] to a feature map."""
        raise NotImplementedError

    def neck(self, feature_map: Tensor) -> Tensor:
        """A feature map to embeddings [B, embedding_size]."""
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        return self.neck(self.trunk(images))
