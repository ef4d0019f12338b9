"""IResNet, with the layers and parameter names of insightface's arcface_torch."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.backbones.base import Backbone
from trainers.component import Context


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.prelu = nn.PReLU(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, stride, padding=1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride != 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        return self.bn3(self.conv2(hidden)) + self.downsample(x)


def _stage(inputs: int, outputs: int, depth: int) -> nn.Sequential:
    rest = (_Block(outputs, outputs, 1) for _ in range(depth - 1))
    return nn.Sequential(_Block(inputs, outputs, 2), *rest)


class IResNet(Backbone):
    """The improved ResNet of arcface_torch. A subclass gives the blocks in each of four stages."""

    depths: ClassVar[tuple[int, int, int, int]]

    class Settings(Backbone.Settings):
        dropout: float = Field(0.0, ge=0, lt=1)
        """The dropout probability before the embedding layer."""

    def __init__(self, settings: Settings, context: Context) -> None:
        super().__init__(settings, context)
        self.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.prelu = nn.PReLU(64)
        # In a tuple, which keeps the layers from appearing twice in the state dict.
        self._stem = (nn.Sequential(self.conv1, self.bn1, self.prelu),)
        self.layer1 = _stage(64, 64, self.depths[0])
        self.layer2 = _stage(64, 128, self.depths[1])
        self.layer3 = _stage(128, 256, self.depths[2])
        self.layer4 = _stage(256, 512, self.depths[3])
        self.bn2 = nn.BatchNorm2d(512)
        self.dropout = nn.Dropout(settings.dropout)
        self.fc = nn.Linear(512 * math.ceil(context.image_size / 16) ** 2, settings.embedding_size)
        self.features = nn.BatchNorm1d(settings.embedding_size)
        self.features.weight.requires_grad_(False)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.1)

    def blocks(self) -> Sequence[nn.Module]:
        return [*self._stem, *self.layer1, *self.layer2, *self.layer3, *self.layer4]

    def trunk(self, images: Tensor) -> Tensor:
        return self.layer4(self.layer3(self.layer2(self.layer1(self._stem[0](images)))))

    def neck(self, feature_map: Tensor) -> Tensor:
        flat = self.dropout(self.bn2(feature_map).flatten(1))
        # A sum over 25,088 inputs can overflow half precision.
        with torch.autocast(flat.device.type, enabled=False):
            return self.features(self.fc(flat.to(self.fc.weight.dtype)))


class IResNet18(IResNet):
    """IResNet with 18 layers, as arcface_torch's `r18`.

    Paper: Duta et al., "Improved Residual Networks for Image and Video Recognition", arXiv
    2004.04989, 2020.
    """

    name = "iresnet18"
    depths = (2, 2, 2, 2)


class IResNet34(IResNet):
    """IResNet with 34 layers, as arcface_torch's `r34`.

    Paper: Duta et al., "Improved Residual Networks for Image and Video Recognition", arXiv
    2004.04989, 2020.
    """

    name = "iresnet34"
    depths = (3, 4, 6, 3)


class IResNet50(IResNet):
    """IResNet with 50 layers, as arcface_torch's `r50`.

    Paper: Duta et al., "Improved Residual Networks for Image and Video Recognition", arXiv
    2004.04989, 2020.
    """

    name = "iresnet50"
    depths = (3, 4, 14, 3)


class IResNet100(IResNet):
    """IResNet with 100 layers, as arcface_torch's `r100`.

    Paper: Duta et al., "Improved Residual Networks for Image and Video Recognition", arXiv
    2004.04989, 2020.
    """

    name = "iresnet100"
    depths = (3, 13, 30, 3)
