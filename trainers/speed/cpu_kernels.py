"""Faster CPU training for two operations whose PyTorch kernels are slow: conv2d and PReLU.

The results are the same but for rounding, and can be differentiated twice. The rules assume the
calls that the built-in networks' layers make.
"""

from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trainers.speed.rules import Rules, per_channel

_PROCESSOR = Path("/proc/cpuinfo")
_IS_INTEL = _PROCESSOR.exists() and "GenuineIntel" in _PROCESSOR.read_text()
# With fewer channels or more output positions, oneDNN's convolution is as fast as the matmul. MKL's
# matmul is slower on AMD. Choosing by timing would make a run's rounding unrepeatable.
_MIN_CHANNELS = 256
_MAX_POSITIONS = 16 if _IS_INTEL else 4


def cpu_kernels() -> Rules:
    return Rules({functional.conv2d: _convolution, functional.prelu: _prelu})


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: tuple[int, int],
    padding: tuple[int, int],
    dilation: tuple[int, int],
    groups: int,
) -> Tensor | None:
    """A 3 x 3 convolution as im2col and a matmul.

    On a small feature map oneDNN spends most of its time reordering the weights. A matmul reads
    them in place.
    """
    is_plain = (groups, dilation, padding, weight.shape[2:]) == (1, (1, 1), (1, 1), (3, 3))
    if not is_plain or input.shape[1] < _MIN_CHANNELS:
        return None
    height, width = input.shape[2:]
    rows, columns = -(-height // stride[0]), -(-width // stride[1])
    if rows * columns > _MAX_POSITIONS:
        return None
    # Position 0 holds the padding's zeros.
    positions = functional.pad(input.flatten(2).mT, (0, 0, 1, 0))
    patches = positions.index_select(1, _patch_positions(height, width, stride))
    patches = patches.view(len(input), rows, columns, -1)
    return functional.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).movedim(3, 1)


@cache
def _patch_positions(height: int, width: int, stride: tuple[int, int]) -> Tensor:
    numbered = torch.arange(1.0, height * width + 1).view(1, height, width)
    return functional.unfold(numbered, 3, padding=1, stride=stride).T.flatten().long()


def _prelu(input: Tensor, weight: Tensor) -> Tensor | None:
    if not torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):
        return None
    return _PReLU.apply(input, weight)


class _PReLU(torch.autograd.Function):
    """PyTorch's backward pass branches on every element. These four passes are vectorised."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x, weight)
        return torch.prelu(x, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = context.saved_tensors
        slope = per_channel(weight, x)
        of_weight = x.clamp(max=0).mul_(gradient).sum_to_size(slope.shape).flatten()
        where_positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        return where_positive.lerp_(gradient, slope), of_weight
