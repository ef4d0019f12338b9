"""Samplers: which images make up each batch of an epoch."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from trainers.component import Component, Context, Problem

Indices = NDArray[np.intp]
# With fewer identities of its group in a batch, an anchor has no within-group negative.
_MIN_IDENTITIES_PER_GROUP = 2


class Sampler(Component):
    """Chooses the images of each batch, for the whole epoch and all workers at once."""

    def epoch(self, identity: NDArray[np.int32], rng: np.random.Generator) -> Indices:
        """Image indices as [len(identity) // batch_size, batch_size].

        Every batch is full. The images that do not fit differ from epoch to epoch.
        """
        raise NotImplementedError


class RandomSampler(Sampler):
    """Every image once, in random order.

    The last partial batch is left out, so each epoch skips a few images, and different ones.
    """

    name = "random"

    def epoch(self, identity: NDArray[np.int32], rng: np.random.Generator) -> Indices:
        size = self.context.batch_size
        return rng.permutation(len(identity))[: len(identity) // size * size].reshape(-1, size)


class MatedSampler(Sampler):
    """Batches with mated pairs from every group.

    Each identity's images are shuffled into chunks. A batch takes a quota of chunks from each
    group, at least two, so that an anchor has a mate and a negative in its own group. The DeSCon
    paper asks for mated pairs of every group but gives no counts, so this scheme is ours.
    """

    name = "mated"
    provides = frozenset({"mated_pairs"})

    class Settings(Sampler.Settings):
        images_per_identity: int = Field(2, ge=2)
        """The images in a chunk. It must divide the batch size."""
        quotas: Literal["proportional", "uniform"] = "proportional"
        """Whether a group's share of a batch is `proportional` to its training images, or
        `uniform`. Uniform quotas with `weighting: group` correct for imbalance twice.
        """

    @classmethod
    def problems(cls, settings: Settings, context: Context) -> Iterator[Problem]:
        chunk, groups = settings.images_per_identity, len(context.group_names)
        needed = chunk * _MIN_IDENTITIES_PER_GROUP * groups
        if (size := context.batch_size) % chunk:
            text = f"batch_size {size} is not a multiple of sampler.images_per_identity, {chunk}"
            yield Problem(text, "batch_size", "sampler.images_per_identity")
        if size < needed:
            yield Problem(
                f"batch_size {size} is too small for mated batches: {groups} groups "
                f"x {_MIN_IDENTITIES_PER_GROUP} identities x {chunk} images need {needed}",
                "batch_size",
            )
        for group, name in enumerate(context.group_names):
            if context.identity_sizes[context.identity_groups == group].max() < 2:
                text = f"group '{name}' has no mated pairs: each training identity has one image"
                yield Problem(text, "sampler")

    def epoch(self, identity: NDArray[np.int32], rng: np.random.Generator) -> Indices:
        steps = len(identity) // self.context.batch_size
        group = self.context.identity_groups[identity]
        shares = [
            self._deal(np.flatnonzero(group == index), identity, quota, steps, rng)
            for index, quota in enumerate(self._quotas())
        ]
        # Shuffled within each batch, so that every worker's BatchNorm sees every group.
        return rng.permuted(np.concatenate(shares, axis=1), axis=1)

    def _quotas(self) -> list[int]:
        """Chunks per batch for each group, as near its share as whole numbers allow."""
        total = self.context.batch_size // self.settings.images_per_identity
        sizes = self.context.group_sizes
        shares = sizes if self.settings.quotas == "proportional" else np.ones_like(sizes)
        ideal = total * shares / shares.sum()
        quotas = np.full(len(sizes), _MIN_IDENTITIES_PER_GROUP)
        for _ in range(total - quotas.sum()):
            quotas[(ideal - quotas).argmax()] += 1
        return quotas.tolist()

    def _deal(
        self,
        images: Indices,
        identity: NDArray[np.int32],
        quota: int,
        steps: int,
        rng: np.random.Generator,
    ) -> Indices:
        """One group's part of every batch, as [steps, quota * images_per_identity]."""
        size = self.settings.images_per_identity
        has_mate = self.context.identity_sizes[identity[images]] > 1
        mated, lone = images[has_mate], rng.permutation(images[~has_mate])
        # Single-image identities share chunks. Each batch keeps at least one mated chunk.
        share = round(quota * steps * len(lone) / len(images))
        lone_count = min(share, (quota - 1) * steps, -(-len(lone) // size))
        # A repeated image would count as its own mate, so other images pad the last chunk.
        lone = lone[: lone_count * size]
        lone = np.concatenate([lone, rng.choice(mated, lone_count * size - len(lone))])
        chunks = _draw_chunks(mated, identity, size, quota * steps - lone_count, rng)
        owner = identity[chunks[:, 0]]
        chunks = chunks[np.argsort(rng.permutation(owner.max() + 1)[owner], kind="stable")]
        chunks = np.concatenate([chunks, lone.reshape(lone_count, size)])

        # Deal rounds of one chunk per batch. An identity's chunks are adjacent, so they land in
        # different batches, as long as one that spans two rounds avoids the batches it is in.
        dealt = np.empty((steps, quota, size), np.intp)
        previous = np.full(steps, -1)
        for number, round_ in enumerate(chunks.reshape(quota, steps, size)):
            spanning = identity[round_[0, 0]]
            order = rng.permutation(steps)
            order = order[np.argsort(previous[order] == spanning, kind="stable")]
            dealt[order, number] = round_
            previous = identity[dealt[:, number, 0]]
        return dealt.reshape(steps, -1)


def _draw_chunks(
    images: Indices, identity: NDArray[np.int32], size: int, count: int, rng: np.random.Generator
) -> Indices:
    """`count` chunks of one identity each. No image repeats until all have been drawn."""
    passes = []
    while count > 0:
        shuffled = rng.permutation(images)
        ordered = shuffled[np.argsort(identity[shuffled], kind="stable")]
        _, starts, lengths = np.unique(identity[ordered], return_index=True, return_counts=True)
        chunk_counts = -(-lengths // size)
        owner = np.repeat(np.arange(len(starts)), chunk_counts)
        number = np.arange(len(owner)) - (chunk_counts.cumsum() - chunk_counts)[owner]
        # An identity's last chunk wraps round to its first images.
        offsets = (number[:, None] * size + np.arange(size)) % lengths[owner, None]
        passes.append(rng.permutation(ordered[starts[owner, None] + offsets])[:count])
        count -= len(passes[-1])
    return np.concatenate(passes)
