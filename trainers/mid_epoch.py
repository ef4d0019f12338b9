"""What a checkpoint in the middle of an epoch needs beyond one between two epochs."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from trainers.component import Component

# Where a component may change its state, or learn that an epoch begins or ends.
_HOOKS = frozenset(
    {"before_epoch", "before_step", "after_step", "after_update", "after_epoch", "curves", "train"}
)


def unresumable(model: nn.Module) -> list[str]:
    """The plug-ins that may keep an epoch's state where a checkpoint cannot find it."""
    classes = (type(module) for module in model.modules() if isinstance(module, Component))
    return [each.__name__ for each in classes if not _resumes(each)]


def _resumes(component: type) -> bool:
    """A class's declaration covers its own hooks and its bases', but not a subclass's."""
    for each in component.__mro__:
        if "resumes_within_epoch" in vars(each):
            return bool(vars(each)["resumes_within_epoch"])
        if not each.__module__.startswith(("trainers.", "torch.")) and _HOOKS & vars(each).keys():
            return False
    return True


def unsaved_buffers(model: nn.Module) -> dict[str, Tensor]:
    """The buffers that `state_dict` leaves out, such as sums that start anew with each epoch."""
    saved = model.state_dict().keys()
    return {name: buffer for name, buffer in model.named_buffers() if name not in saved}


def as_columns(steps: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Each step's losses, as one tensor for each kind of loss."""
    return {key: torch.stack([step[key] for step in steps]) for key in steps[0]}


def as_steps(columns: Mapping[str, Tensor], device: torch.device) -> list[dict[str, Tensor]]:
    rows = zip(*(column.to(device) for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]
