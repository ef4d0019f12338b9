"""Swaps some of PyTorch's functions for quicker ones, without changing a network's layers."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

# Takes the function's own arguments. It returns None to leave that call to PyTorch.
Rule = Callable[..., Tensor | None]


class Rules(TorchFunctionMode):
    """A context in which each listed torch function is first offered to its rule."""

    def __init__(self, rules: Mapping[Callable[..., Any], Rule]) -> None:
        super().__init__()
        self._rules = rules

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        rule = self._rules.get(function)
        result = None if rule is None else rule(*args, **(kwargs or {}))
        return function(*args, **(kwargs or {})) if result is None else result


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """Reshape one value per channel so that it broadcasts against `like`, [B, C, ...]."""
    return values.to(like.dtype).view(-1, *[1] * (like.dim() - 2))
