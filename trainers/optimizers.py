"""Optimisers."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from trainers.component import Component


class Optimizer(Component):
    """Builds the torch optimiser that trains the backbone, the adapter and the head."""

    class Settings(Component.Settings):
        lr: float = Field(0.1, gt=0)
        """The base learning rate, which the schedule multiplies."""
        weight_decay: float = Field(5e-4, ge=0)
        """The weight decay, on all trained parameters."""
        clip_norm: float | None = Field(5.0, gt=0)
        """The largest norm of the backbone's gradient, as in arcface_torch. The head's gradient is
        not clipped. `none` turns clipping off.
        """

    def build(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> torch.optim.Optimizer:
        """The optimiser must read its rate from the tensor `lr`, which the loop sets each step."""
        raise NotImplementedError


class SGD(Optimizer):
    """Stochastic gradient descent with momentum."""

    name = "sgd"

    class Settings(Optimizer.Settings):
        momentum: float = Field(0.9, ge=0, lt=1)
        """The momentum factor. 0 gives plain SGD."""

    def build(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> torch.optim.Optimizer:
        momentum, decay = self.settings.momentum, self.settings.weight_decay
        optimizer = torch.optim.SGD(parameters, lr, momentum, weight_decay=decay, fused=True)
        # The fused step leaves these uninitialised if float16 makes it skip its first update.
        for parameter in parameters if momentum else ():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return optimizer


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    name = "adamw"

    class Settings(Optimizer.Settings):
        lr: float = Field(1e-3, gt=0)
        weight_decay: float = Field(0.1, ge=0)

    def build(self, parameters: Sequence[nn.Parameter], lr: Tensor) -> torch.optim.Optimizer:
        decay = self.settings.weight_decay
        return torch.optim.AdamW(
            parameters, lr, weight_decay=decay, fused=True, capturable=lr.is_cuda
        )
