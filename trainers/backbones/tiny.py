"""A network small enough to sweep on a laptop's CPU."""

import math
from collections.abc import Sequence

from pydantic import Field
from torch import Tensor, nn

from trainers.backbones.base import Backbone
from trainers.component import Context

_WIDTHS_AND_STRIDES = ((16, 1), (32, 2), (64, 2), (96, 2))


class Tiny(Backbone):
    """Four convolutions, meant for a CPU and images of about 32 pixels."""

    name = "tiny"

    class Settings(Backbone.Settings):
        embedding_size: int = Field(128, ge=2, le=65536)
        dropout: float = Field(0.0, ge=0, lt=1)
        """The dropout probability before the embedding layer."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.convolutions = nn.Sequential()
        channels, side = 3, context.image_size
        for width, stride in _WIDTHS_AND_STRIDES:
            self.convolutions.append(nn.Conv2d(channels, width, 3, stride, padding=1, bias=False))
            self.convolutions.append(nn.BatchNorm2d(width))
            self.convolutions.append(nn.PReLU(width))
            channels, side = width, math.ceil(side / stride)
        self.projection = nn.Sequential(
            nn.Flatten(),
            nn.Dropout(settings.dropout),
            nn.Linear(channels * side**2, settings.embedding_size, bias=False),
            nn.BatchNorm1d(settings.embedding_size),
        )

    def blocks(self) -> Sequence[nn.Module]:
        return [self.convolutions]

    def trunk(self, images: Tensor) -> Tensor:
        return self.convolutions(images)

    def neck(self, feature_map: Tensor) -> Tensor:
        return self.projection(feature_map)
