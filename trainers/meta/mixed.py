"""MvCoM's cheap forms: one small meta batch serves all variations, and one plain pass follows it.

So few images give a noisy direction u. But u changes slowly, so it is averaged over the steps.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from trainers.meta.form import POOL, Form
from trainers.meta.look_ahead import LookAhead, MetaLoss, direction_after_update
from trainers.meta.running_direction import RunningDirection
from trainers.meta.variation_classifiers import VariationClassifiers
from trainers.step import Step

ByVariation = Mapping[str, Tensor]


class Mixed(Form):
    """Takes the meta batch's gradient after this step's pseudo-update."""

    def __init__(self, settings: Any, batch_size: int, classifiers: VariationClassifiers) -> None:
        super().__init__(settings, batch_size, classifiers)
        self.direction = RunningDirection(settings.momentum)

    def gradients(self, step: Step, offset: Tensor, inner_lr: Tensor, weights: Tensor) -> Tensor:
        look = LookAhead(step, offset, inner_lr, self.neck_only)
        self.direction.add(look.direction(*self._meta_problem(step, weights)))
        return self.direction.gradient(look)[None]

    def teach_classifiers(self, step: Step) -> dict[str, Tensor]:
        features, labels = step.features.detach(), step.batch.variations
        return self.classifiers.learn({n: (features, labels[n]) for n in self.names}, balance=True)

    def _meta_problem(self, step: Step, weights: Tensor) -> tuple[Tensor, MetaLoss]:
        """This rank's inputs from the pool, and the loss of the whole pool's embeddings."""
        network, (images, pool) = step.network, step.prepared_batch(POOL)
        # Mining has a pass of its own, before the pseudo-update. The pass after it would pick the
        # images that the update happened to make more extreme, and hide what it does to the rest.
        with torch.no_grad(), network.evaluating():
            maps = network.trunk(images)
            features = network.worker.gather(network.neck(maps))[: self.pool_size]
        mined = self.classifiers.mine(step.features[: self.mined_size], features, pool.variations)
        loss = partial(self._meta_loss, mined, pool.variations, weights)
        return maps if self.neck_only else images, loss

    def _meta_loss(
        self, mined: ByVariation, labels: ByVariation, weights: Tensor, features: Tensor
    ) -> Tensor:
        """Σ λ_k L_k, where each L_k is over the rows of the pool that were mined for it."""
        pool, losses = features[: self.pool_size], []
        for name, picks in mined.items():
            loss = self.classifiers.loss(name, pool[picks], labels[name][picks])
            if self.settings.scaling == "normalised":
                # Or the variation with the surest classifier would drown out the others.
                (slope,) = torch.autograd.grad(loss, pool, retain_graph=True)
                size = (slope * pool.detach().norm(dim=1, keepdim=True)).norm() * len(picks) ** 0.5
                loss = loss * torch.where(size > 0, 1 / size.clamp(min=1e-12), 0)
            losses.append(loss)
        factors = weights if self.settings.scaling == "normalised" else weights**2
        return torch.stack(losses) @ factors.to(features.dtype)


class Lagged(Mixed):
    """Takes it once the step is over, which spares the pseudo-update its own backward pass."""

    def gradients(self, step: Step, offset: Tensor, inner_lr: Tensor, weights: Tensor) -> Tensor:
        if self.direction.is_empty:
            return torch.zeros_like(offset)[None]
        return self.direction.gradient(LookAhead(step, offset, inner_lr, self.neck_only))[None]

    def after_update(self, step: Step, inner_lr: Tensor, weights: Tensor) -> None:
        problem = self._meta_problem(step, weights)
        newest = direction_after_update(step, inner_lr, self.neck_only, *problem)
        self.direction.add(newest)
