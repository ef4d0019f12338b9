"""Whether two rehearsals computed the same, but for rounding."""

import math
from collections.abc import Callable
from functools import partial

import torch

from trainers.speed.rehearsal import UPDATE, Trace

# For each precision: the share by which it rounds, and the relative difference that always passes.
# float32's rounding is taken far coarser than it is, since convolution algorithms differ by more.
ROUNDING = {torch.float32: 2**-16, torch.float16: 2**-11, torch.bfloat16: 2**-8}
_ALWAYS_PASSES = {torch.float32: 0.01, torch.float16: 0.03, torch.bfloat16: 0.05}
# A larger difference may be this many times what jittering the weights by one rounding makes.
_SPREADS = 3


def differences(trace: Trace, reference: Trace) -> dict[str, float]:
    """Each quantity's largest relative difference over the steps. NaN counts as infinite."""
    return {
        # Adam gives the least gradient a full step, so one flipped sign would dominate a 2-norm.
        name: max(map(partial(_relative, 1 if name.endswith(UPDATE) else 2), trace[name], values))
        for name, values in reference.items()
        if name in trace
    }


def limits(spread: dict[str, float], dtype: torch.dtype) -> dict[str, float]:
    """The largest differences that pass, given those between the reference and its jittered run."""
    return {name: _ALWAYS_PASSES[dtype] + _SPREADS * each for name, each in spread.items()}


def disagreement(
    trace: Trace, reference: Trace, dtype: torch.dtype, jittered: Callable[[float], Trace]
) -> str | None:
    """The first quantity that differs by more than rounding in `dtype` explains, in words.

    How far rounding moves a gradient depends on the depth, the batch and the loss's mining, so it
    is measured: `jittered` repeats the reference with its weights off by the given share.
    """
    found = differences(trace, reference)
    if max(found.values()) <= _ALWAYS_PASSES[dtype]:
        return None
    for name, limit in limits(differences(jittered(ROUNDING[dtype]), reference), dtype).items():
        if (difference := found.get(name, 0)) > limit:
            if math.isinf(difference):
                return f"the {name} was not finite"
            return f"the {name} differed by {difference:.0%}, where rounding explains {limit:.0%}"
    return None


def is_finite(trace: Trace) -> bool:
    return all(value.isfinite().all() for values in trace.values() for value in values)


def _relative(order: int, value: torch.Tensor, reference: torch.Tensor) -> float:
    if value.shape != reference.shape or not value.isfinite().all():
        return math.inf
    size = max(reference.norm(order).item(), value.norm(order).item())
    return (value - reference).norm(order).item() / size if size else 0.0
