"""Optimisers."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import nn

from trainers.component import Component


class Optimizer(Component):
    class Settings(Component.Settings):
        lr: float = Field(0.1, gt=0)
        weight_decay: float = Field(5e-4, ge=0)
        # Of the backbone's gradient, as in arcface_torch.
        clip_norm: float | None = Field(5.0, gt=0)

    def build(self, parameters: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
        raise NotImplementedError


class SGD(Optimizer):
    """Stochastic gradient descent with momentum."""

    name = "sgd"

    class Settings(Optimizer.Settings):
        momentum: float = Field(0.9, ge=0, lt=1)

    def build(self, parameters: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(
            parameters,
            lr=self.settings.lr,
            momentum=self.settings.momentum,
            weight_decay=self.settings.weight_decay,
        )


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    name = "adamw"

    class Settings(Optimizer.Settings):
        lr: float = Field(1e-3, gt=0)
        weight_decay: float = Field(0.1, ge=0)

    def build(self, parameters: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(
            parameters, lr=self.settings.lr, weight_decay=self.settings.weight_decay
        )
