"""MvCoM's exact form: a mined batch, a backward pass and a forward-mode pass per variation."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from trainers.meta.base import Epoch
from trainers.meta.form import POOL, Form, Schedule
from trainers.meta.look_ahead import Direction, LookAhead, weighted_sum
from trainers.step import Prepared, Step, named_batch


class PerVariation(Form):
    look_ahead: type[LookAhead] = LookAhead

    @property
    def is_combined(self) -> bool:
        """Unscaled and unclipped, the sum is linear in the directions, so one pass serves all."""
        return self.settings.scaling == "raw" and self.settings.clip is None

    def before_epoch(self, epoch: Epoch, schedule: Schedule) -> None:
        super().before_epoch(epoch, schedule)
        assert epoch.meta is not None
        self.pools = epoch.meta.whole(self.pools, self.pool_size)
        self._rebalanced = epoch.train.feed_rebalanced(
            self.names * len(schedule.learning),
            self.mined_size,
            schedule.stream,
            len(self.names) * schedule.learned,
        )

    def prepare(self, is_looking: bool) -> Prepared:
        prepared = dict(super().prepare(is_looking))
        for name in self.names:
            prepared |= named_batch(f"rebalanced/{name}", next(self._rebalanced))
        return prepared

    def gradients(self, step: Step, offset: Tensor, inner_lr: Tensor, weights: Tensor) -> Tensor:
        look = self.look_ahead(step, offset, inner_lr, self.neck_only)
        directions = self.directions(step, look)
        if self.is_combined:
            return look.gradient(weighted_sum(list(directions), weights**2))[None]
        return torch.stack([look.gradient(each) for each in directions])

    def directions(self, step: Step, look: LookAhead) -> Iterator[Direction]:
        """For each variation, its classifier's loss gradient on a batch mined from the pool."""
        network, worker = step.network, step.network.worker
        images, pool = step.prepared_batch(POOL)
        with torch.no_grad(), network.evaluating():
            # Embed in chunks of the training batch's size, which is known to fit in memory.
            maps = [network.trunk(part) for part in worker.shard(images).split(len(step.images))]
            features = worker.gather(torch.cat([network.neck(part) for part in maps]))
            inputs = worker.gather(torch.cat(maps)) if self.neck_only else images
            del maps
        mined = self.classifiers.mine(step.features[: self.mined_size], features, pool.variations)
        for name, picks in mined.items():
            loss = partial(self.classifiers.loss, name, labels=pool.variations[name][picks])
            yield look.direction(inputs[worker.shard(picks)], loss)

    def teach_classifiers(self, step: Step) -> dict[str, Tensor]:
        network, batches = step.network, {}
        with torch.no_grad(), network.evaluating():
            for name in self.names:
                images, batch = step.prepared_batch(f"rebalanced/{name}")
                batches[name] = network.worker.gather(network(images)), batch.variations[name]
        return self.classifiers.learn(batches)
