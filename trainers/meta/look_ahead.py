"""The exact gradient of a meta loss with respect to the training samples' margins.

With weights W, a pseudo-update gives W' = W - eta * J^T dL/df, where f are the embeddings and
J = df/dW. Only dL/df depends on the margins m. So for u, the meta loss's gradient at W',

    d(meta loss)/dm = -eta * d/dm <dL/df, J u>

J u is one forward-mode pass through the network. Nothing is differentiated twice but the head.
"""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.func import functional_call

from trainers.meta.base import Step
from trainers.meta.tangents import QuickTangents

# A vector in the space of the network's weights, by parameter name.
Direction = Mapping[str, Tensor]


class LookAhead:
    def __init__(
        self, step: Step, margin: Tensor, inner_lr: float | Tensor, neck_only: bool
    ) -> None:
        """Take the pseudo-update: plain SGD on the step's loss at these margins."""
        self._step, self._inner_lr, self._neck_only = step, inner_lr, neck_only
        self._margin = margin.detach().requires_grad_()
        features = step.features.detach().requires_grad_()
        loss = step.objective(features, step.batch, self._margin)["loss"]
        (self._slope,) = torch.autograd.grad(loss, features, create_graph=True)

        self._weights = _neck_parameters(step) if neck_only else _trainable(step)
        # Through the step's own graph, which the real update goes on to use.
        gradient = self._gradient(step.features, self._slope.detach(), self._weights, retain=True)
        self._ahead = {
            name: (weight.detach() - inner_lr * gradient[name]).requires_grad_()
            for name, weight in self._weights.items()
        }

    def direction(self, inputs: Tensor, meta_loss: Callable[[Tensor], Tensor]) -> Direction:
        """The gradient, after the pseudo-update, of a loss on a meta batch's embeddings.

        `inputs` is this worker's shard: images, or feature maps if only the neck looks ahead.
        """
        network = self._step.network
        # Batch statistics would centre away the very skew that the batch was mined for.
        with network.evaluating():
            features = functional_call(network, self._ahead, (inputs, self._neck_only))
        loss = meta_loss(network.worker.gather(features))
        return self._gradient(loss, torch.ones_like(loss), self._ahead, retain=False)

    def margin_gradient(self, direction: Direction) -> Tensor:
        """d(meta loss)/d(margin) as [B], for the meta loss whose `direction` this is."""
        step = self._step
        inputs = (step.feature_map if self._neck_only else step.images).detach()
        # In training mode, because BatchNorm's coupling of the samples is part of J. On copies
        # of the running statistics, because those must change once a step.
        state = {name: buffer.clone() for name, buffer in step.network.named_buffers()}
        with torch.no_grad(), forward_ad.dual_level():
            for name, weight in self._weights.items():
                state[name] = forward_ad.make_dual(weight.detach(), direction[name])
            with QuickTangents():
                features = functional_call(step.network, state, (inputs, self._neck_only))
            tangent = step.network.worker.gather(forward_ad.unpack_dual(features).tangent)
        (gradient,) = torch.autograd.grad(self._slope, self._margin, tangent, retain_graph=True)
        return -self._inner_lr * gradient

    def _gradient(
        self, output: Tensor, seed: Tensor, weights: Direction, retain: bool
    ) -> Direction:
        scale = self._step.loss_scale
        parts = torch.autograd.grad(
            output,
            list(weights.values()),
            seed * scale,
            retain_graph=retain,
            materialize_grads=True,
        )
        self._step.network.worker.average(parts)
        return {name: part / scale for name, part in zip(weights, parts, strict=True)}


def weighted_sum(directions: Sequence[Direction], factors: Tensor) -> Direction:
    return {
        name: torch.stack([f * d[name] for f, d in zip(factors, directions, strict=True)]).sum(0)
        for name in directions[0]
    }


def _trainable(step: Step) -> Direction:
    return {name: p for name, p in step.network.named_parameters() if p.requires_grad}


def _neck_parameters(step: Step) -> Direction:
    """Those that the neck's output depends on. Backbones name their layers as they please."""
    weights = _trainable(step)
    with step.network.evaluating():
        probe = step.network.neck(step.feature_map[:1].detach()).sum()
    used = torch.autograd.grad(probe, list(weights.values()), allow_unused=True)
    return {name: weights[name] for name, g in zip(weights, used, strict=True) if g is not None}
