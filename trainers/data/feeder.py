"""Turns image indices into a worker's augmented images and the whole batch's labels."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainers.component import Batch
from trainers.data.augmentations import Augmentation
from trainers.data.image_set import ImageSet
from trainers.data.pixels import Pixels, as_input
from trainers.identifiers import random_stream
from trainers.worker import Worker


class Feeder:
    def __init__(
        self, images: ImageSet, size: int, augmentations: Mapping[str, Augmentation], worker: Worker
    ) -> None:
        self._pixels = Pixels(images, size, worker.loaders)
        self._augmentations = augmentations
        self._worker = worker
        self._identity, self._group = images.labels.identity, images.labels.group

    def feed(
        self, batches: Sequence[NDArray[np.intp]], stream: object
    ) -> Iterator[tuple[Tensor, Batch]]:
        """`stream` names the randomness: the same name gives the same augmented batches."""
        shards = [self._worker.shard(batch) for batch in batches]
        decoded = self._pixels.stream(shards, self._worker.device)
        for number, (indices, pixels) in enumerate(zip(batches, decoded, strict=True)):
            yield self._augment(indices, as_input(pixels, self._worker.device), (stream, number))

    def _augment(
        self, indices: NDArray[np.intp], images: Tensor, stream: object
    ) -> tuple[Tensor, Batch]:
        shard, variations = self._worker.shard, {}
        for name, augmentation in self._augmentations.items():
            # Drawn for the whole batch, so that the number of workers changes nothing.
            draws = self._to_device(random_stream(stream, name).random((len(indices), 3)))
            variations[name] = augmentation.level(draws[:, 0])
            images = augmentation(images, shard(variations[name]), shard(draws[:, 1:]))
        identity, group = (
            self._to_device(labels[indices]).long() for labels in (self._identity, self._group)
        )
        images = images.contiguous(memory_format=torch.channels_last)
        return images, Batch(identity, group, variations)

    def _to_device(self, array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(self._worker.device, non_blocking=True)
