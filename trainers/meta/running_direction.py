"""A moving average of a meta loss's gradient, and the finite difference along it."""

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from trainers.meta.look_ahead import Direction, LookAhead

# How far the difference should move the embeddings, as a share of their norm. Much less drowns in
# the rounding of bfloat16, and much more is no longer linear.
TARGET_CHANGE = 0.08
_FIRST_STRIDE, _LARGEST_CORRECTION = 0.03, 10.0


class RunningDirection(nn.Module):
    """The direction u in the space of the weights. All its state changes in place."""

    steps: Tensor
    """How many directions it has seen."""
    stride: Tensor
    """The length of the next difference, which follows from how far the last one moved."""

    def __init__(self, momentum: float) -> None:
        super().__init__()
        self._momentum = momentum
        self._mean: dict[str, Tensor] = {}
        self.register_buffer("steps", torch.zeros(()))
        self.register_buffer("stride", torch.tensor(_FIRST_STRIDE))

    @property
    def is_empty(self) -> bool:
        return not self._mean

    def add(self, newest: Direction) -> None:
        if self.is_empty:
            self._mean = {name: torch.zeros_like(part) for name, part in newest.items()}
        # One that has overflowed, as in float16 while the loss scale settles, is left out.
        counts = get_total_norm(list(newest.values())).isfinite().to(self.steps.dtype)
        self.steps += counts
        # Corrected as in Adam, so that the first steps are not pulled towards zero.
        share = counts * (1 - self._momentum) / (1 - self._momentum ** self.steps.clamp(min=1))
        for name, mean in self._mean.items():
            mean.lerp_(newest[name].nan_to_num(0, 0, 0), share.to(mean.dtype))

    def gradient(self, look: LookAhead) -> Tensor:
        """The margins' gradient along the direction, as [B]."""
        length = get_total_norm(list(self._mean.values()))
        size = self.stride / torch.where(length > 0, length, 1)
        gradient, change = look.gradient_by_difference(self._mean, size)
        correction = (TARGET_CHANGE / change).clamp(1 / _LARGEST_CORRECTION, _LARGEST_CORRECTION)
        # Without a direction, whatever differs is rounding.
        is_real = (length > 0) & change.isfinite()
        self.stride *= torch.where(is_real, correction, 1)
        return torch.where(is_real, gradient, 0)

    def get_extra_state(self) -> dict[str, Tensor]:
        return self._mean

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self._mean = {name: part.to(self.steps.device, copy=True) for name, part in state.items()}
