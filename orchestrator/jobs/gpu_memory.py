"""Says what did not fit on a GPU, and which other recipes would not fit either."""

import torch

from trainers import registry
from trainers.identifiers import digest
from trainers.recipe import Recipe, hashed_settings
from trainers.worker import Worker

_GB = 1e9
# What a process may take beside PyTorch's allocator: CUDA's context, its libraries and NCCL.
_OWN_OVERHEAD = 2 * _GB
# The built-in components whose numbers are rates, margins and the like.
_TUNED = ("optimizer", "schedule", "head", "pair_loss", "weighting", "meta")


class TooBigError(MemoryError):
    """Training ran out of a GPU's memory. `demand` is empty if others were using that GPU too."""

    def __init__(self, message: str, demand: str, batch_size: int) -> None:
        super().__init__(message)
        self.demand, self.batch_size = demand, batch_size


def too_big(recipe: Recipe, worker: Worker) -> TooBigError:
    settings, batch_size = recipe.settings, recipe.settings["batch_size"]
    name, total, of_others = _card(worker.device)
    is_shared = of_others > _OWN_OVERHEAD
    remedies = ["lower `batch_size`", "raise `resources.workers`"]
    if worker.precision == "fp32":
        remedies.append("set `resources.precision: auto`")
    if is_shared:
        remedies.insert(0, "give the trial more of the GPU with `resources.gpus`")
    message = (
        f"batch_size {batch_size} of {settings['backbone']} at {settings['image_size']} pixels, on "
        f"{worker.count} worker(s), does not fit in the {total / _GB:.1f} GB of {name}"
        + (f", of which other processes hold {of_others / _GB:.1f} GB" if is_shared else "")
        + f". To go on, {', '.join(remedies)}, or choose a smaller backbone"
    )
    return TooBigError(message, "" if is_shared else demand_of(recipe), batch_size)


def is_used_by_others(device: torch.device) -> bool:
    return device.type == "cuda" and _card(device)[2] > _OWN_OVERHEAD


def demand_of(recipe: Recipe) -> str:
    """Equal for recipes that take the same memory at the same batch size."""
    settings = recipe.settings

    def is_tuned(key: str, value: object) -> bool:
        kind = key.partition(".")[0]
        if kind not in _TUNED or registry.is_plug_in(settings[kind]) or key == "head.sample_rate":
            return False
        return type(value) is float or key == "pair_loss.k"

    # A rate of 0 can switch a whole pass off.
    sizes = {k: bool(v) if is_tuned(k, v) else v for k, v in hashed_settings(settings).items()}
    inputs = {name: value for name, value in recipe.inputs.items() if name != "pretrain"}
    return digest(sizes | {"batch_size": 0, "epochs": 0}, inputs, recipe.revisions)


def _card(device: torch.device) -> tuple[str, int, int]:
    """Its name, its memory, and how much of that is in use outside this process's allocator."""
    free, total = torch.cuda.mem_get_info(device)
    outside = total - free - torch.cuda.memory_reserved(device)
    return torch.cuda.get_device_name(device), total, outside
