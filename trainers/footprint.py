"""How much arithmetic and storage a recipe's network takes, without training it."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainers.assembly import Assembly
from trainers.recipe import section

_BYTES_PER_WEIGHT = 4


@dataclass(frozen=True)
class Footprint:
    # Of one image's forward pass.
    flops: float
    model_bytes: int


_known: dict[str, Footprint] = {}


def footprint(parts: Assembly) -> Footprint:
    settings = parts.settings
    key = repr((settings["backbone"], section(settings, "backbone"), settings["image_size"]))
    if key not in _known:
        _known[key] = _measure(parts)
    return _known[key]


@torch.no_grad()
def _measure(parts: Assembly) -> Footprint:
    # Initialising a large network takes longer than running it once, and no value matters here.
    with torch.device("meta"):
        backbone = parts.build("backbone")
    backbone = backbone.to_empty(device="cpu").eval()
    tensors = list(backbone.state_dict().values())
    for tensor in tensors:
        tensor.zero_()
    products = []

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, output: Tensor) -> None:
        products.append(output.numel() * layer.weight[0].numel())

    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(count)
    backbone(torch.zeros(1, 3, parts.context.image_size, parts.context.image_size))
    weights = sum(tensor.numel() for tensor in tensors)
    return Footprint(max(1, 2 * sum(products)), _BYTES_PER_WEIGHT * weights)
