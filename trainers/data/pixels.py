"""Decoded images, as uint8 batches."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from trainers.data.image_set import ImageSet

# Sets up to this size stay decoded in the process, for every trial that it goes on to run.
CACHE_BYTES = 1 << 30
_decoded: OrderedDict[tuple[str, int], NDArray[np.uint8]] = OrderedDict()


class Pixels(Dataset[Tensor]):
    def __init__(self, images: ImageSet, size: int, loaders: int = 0) -> None:
        self._images, self._size, self._loaders = images, size, loaders
        self._all = _decode_all(images, size) if len(images) * 3 * size**2 <= CACHE_BYTES else None

    def __getitem__(self, indices: NDArray[np.intp]) -> Tensor:
        """A batch as [B, S, S, 3]."""
        if self._all is None:
            return torch.from_numpy(self._images.read(indices, self._size))
        return torch.from_numpy(self._all[indices])

    def stream(self, batches: Sequence[NDArray[np.intp]], device: torch.device) -> Iterator[Tensor]:
        """Batches in order, decoded ahead by other processes if the set is not in memory."""
        if self._all is not None or not self._loaders:
            return (self[batch] for batch in batches)
        return iter(
            DataLoader(
                self,
                sampler=batches,
                batch_size=None,
                num_workers=self._loaders,
                pin_memory=device.type == "cuda",
                # Its own generator, so that loading never draws from the run's.
                generator=torch.Generator(),
            )
        )


def as_input(pixels: Tensor, device: torch.device) -> Tensor:
    """uint8 [B, S, S, 3] to a network's input: [B, 3, S, S] in [-1, 1], channels-last."""
    images = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2)
    return images.to(torch.get_default_dtype()) / 127.5 - 1


def _decode_all(images: ImageSet, size: int) -> NDArray[np.uint8]:
    key = (images.pixels_id, size)
    if key not in _decoded:
        _decoded[key] = images.read(np.arange(len(images)), size)
    _decoded.move_to_end(key)
    while sum(array.nbytes for array in _decoded.values()) > 2 * CACHE_BYTES:
        _decoded.popitem(last=False)
    return _decoded[key]
