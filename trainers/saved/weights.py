"""Reads and fingerprints a file of weights: ours, or an arcface_torch `model.pt` or checkpoint."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from analysis.errors import InputError, name_some

# What DistributedDataParallel and torch.compile put before every name.
_WRAPPERS = re.compile(r"^(module\.|_orig_mod\.)+")
# Thirty times iresnet100. A small file can declare a tensor of any size.
_MAX_VALUES = 2_000_000_000


def read_weights(path: Path) -> dict[str, Tensor]:
    """The file's state dict, without wrappers' prefixes. Anything but tensors is refused."""
    try:
        # `weights_only`, so that the file cannot run code.
        stored = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    # torch raises many types for a damaged file.
    except Exception as error:
        raise InputError(
            f"{path} is not a PyTorch file that holds only tensors. Anything else could run code, "
            "so save the weights with torch.save(model.state_dict(), ...)"
        ) from error
    if isinstance(stored, Mapping):
        stored = stored.get("state_dict_backbone", stored.get("state_dict", stored))
    if not isinstance(stored, Mapping) or not stored or not all(map(_is_plain, stored.values())):
        raise InputError(f"{path} does not hold a backbone's state dict")
    if sum(tensor.numel() for tensor in stored.values()) > _MAX_VALUES:
        raise InputError(f"{path} declares more than {_MAX_VALUES:,} weights")
    return {_WRAPPERS.sub("", str(name)): tensor for name, tensor in stored.items()}


def summarise_weights(path: Path) -> tuple[str, dict[str, torch.Size]]:
    """A fingerprint of the tensors, whatever file they are saved in, and their shapes."""
    stat = path.stat() if path.exists() else None
    return _summarise(path, stat and (stat.st_mtime_ns, stat.st_size))


def mismatch(found: Mapping[str, torch.Size], expected: Mapping[str, Tensor]) -> str | None:
    """The first way in which the shapes found differ from those expected, or None."""
    if missing := [name for name in expected if name not in found]:
        return f"it lacks {name_some(missing, 2)}"
    if extra := [name for name in found if name not in expected]:
        return f"it also has {name_some(extra, 2)}"
    for name, tensor in expected.items():
        if found[name] != tensor.shape:
            return f"its {name} is {list(found[name])}, not {list(tensor.shape)}"
    return None


def _is_plain(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and not (value.is_meta or value.is_quantized)
    )


@lru_cache(maxsize=32)
def _summarise(path: Path, version: object) -> tuple[str, dict[str, torch.Size]]:
    weights, hasher = read_weights(path), hashlib.sha256()
    for name in sorted(weights):
        hasher.update(name.encode() + weights[name].detach().double().numpy().tobytes())
    return hasher.hexdigest()[:16], {name: tensor.shape for name, tensor in weights.items()}
