"""The interface of a network that embeds faces."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.component import Component

# The prefix of an adapter's own weights in a saved model.
ADAPTER_PREFIX = "adapter."
# The built-in backbones' settings that draw random numbers. They act only in training.
RANDOM_DROPS = ("dropout", "drop_path", "masking")


class Embedder(Component, nn.Module):
    """A backbone, or an adapter around one. Maps RGB in [-1, 1] to embeddings, not normalised."""

    routes_by_group: ClassVar[bool] = False
    """Whether a face's embedding depends on its group label, at test time too."""

    def route(self, group: Tensor) -> None:
        """Set each image's group for the following forward passes.

        `group` [B] indexes the training groups; -1 means unknown.
        """

    def trunk(self, images: Tensor) -> Tensor:
        """Images [B, 3, S, S] to a feature map."""
        raise NotImplementedError

    def neck(self, feature_map: Tensor) -> Tensor:
        """A feature map to embeddings [B, embedding_size]."""
        raise NotImplementedError

    def blocks(self) -> Sequence[nn.Module]:
        """The modules to compile. Each must map one tensor to one tensor, and have no dropout."""
        return ()

    def forward(self, images: Tensor) -> Tensor:
        return self.neck(self.trunk(images))

    def blank_input(self, count: int) -> Tensor:
        """A batch of zeros that `trunk` takes."""
        return torch.zeros(count, 3, self.context.image_size, self.context.image_size)

    def saved_weights(self) -> dict[str, Tensor]:
        """What `model.pt` holds: contiguous tensors, as arcface_torch saves them."""
        return {name: tensor.contiguous() for name, tensor in self.state_dict().items()}

    def load_saved(self, weights: Mapping[str, Tensor]) -> None:
        self.load_state_dict(weights)


class Backbone(Embedder):
    """A network from faces to embeddings, split into a `trunk` and a small `neck`."""

    class Settings(Component.Settings):
        embedding_size: int = Field(512, ge=2, le=65536)
        """The number of dimensions of an embedding."""


def in_channels_last(embedder: Embedder, device: torch.device) -> Embedder:
    """Move the network to the device, in the memory format with the fastest convolutions."""
    return embedder.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
