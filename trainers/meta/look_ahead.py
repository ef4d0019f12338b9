"""The gradient of a meta loss with respect to the training samples' margins or weights.

With weights W, a pseudo-update gives W' = W - eta * J^T dL/df, where f are the embeddings and
J = df/dW. Only dL/df depends on the margins m. So for u, the meta loss's gradient at W',

    d(meta loss)/dm = -eta * d/dm <dL/df, J u>

J u is one forward-mode pass through the network, or the difference that one plain pass at W + εu
makes. Nothing is differentiated twice but the head.
Sample weights work the same way, with one more term for the head's own pseudo-update.

An adapter's own margins and weights are part of L. If they come from the network, L also depends on
the feature map and on W directly, and each of those adds a term like that of f.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel

from analysis.errors import InputError
from trainers.adapters.base import Adapter
from trainers.component import Batch
from trainers.objective import Adjustment
from trainers.speed.compiler import quick_tangents
from trainers.step import Step

# A vector in the space of the network's weights, by parameter name.
Direction = Mapping[str, Tensor]
# A loss of the whole meta batch's embeddings.
MetaLoss = Callable[[Tensor], Tensor]
# The `excludes` of a meta-learner that uses `LookAhead`: adapters that the formula does not cover.
INEXACT_WITH = {
    "network_margin": "its look-ahead is not built for margins that mix feature maps",
    "group_routing": "its meta batches would each need routing by group",
}
# Names beside those of the network's weights.
_HEAD, _FEATURES, _FEATURE_MAP = "head.", "features", "feature map"


class LookAhead:
    """One step's pseudo-update, and the meta gradients that pass through it.

    Call `direction` for each meta loss to get u, then `gradient` to turn u into a gradient with
    respect to the samples' margins or weights.
    """

    def __init__(
        self,
        step: Step,
        values: Tensor,
        inner_lr: float | Tensor,
        neck_only: bool = False,
        learns: Literal["margin", "weight"] = "margin",
    ) -> None:
        """The pseudo-update is plain SGD on the step's loss at these margins or weights.

        A meta loss for weights runs through the head, so then the head is updated too.
        """
        self._step, self._inner_lr, self._neck_only = step, inner_lr, neck_only
        self._values = values.detach().requires_grad_()
        self._head = dict(step.objective.head.named_parameters()) if learns == "weight" else {}
        self._weights = moving_weights(step, neck_only)
        head = {_HEAD + name: weight for name, weight in self._head.items()}
        features, feature_map = (
            tensor.detach().requires_grad_() for tensor in (step.features, step.feature_map)
        )
        inputs, adapters = {_FEATURES: features, **head}, step.adjustment
        if any(
            each is not None and each.requires_grad for each in (adapters.margin, adapters.weight)
        ):
            adapters = _adjust_again(replace(step, features=features, feature_map=feature_map))
            inputs |= {_FEATURE_MAP: feature_map, **self._weights}
        adjustment = replace(adapters, loss=None).joined(Adjustment(**{learns: self._values}))
        loss = step.objective(features, step.batch, adjustment)["loss"]
        slopes = torch.autograd.grad(
            loss, list(inputs.values()), create_graph=True, allow_unused=True
        )
        self._slopes = {n: s for n, s in zip(inputs, slopes, strict=True) if s is not None}
        if _FEATURE_MAP in self._slopes and step.network.worker.count > 1:
            raise InputError(
                "a look-ahead through an adapter's margins or weights that come from the feature "
                "map needs `resources.workers: 1`"
            )

    @cached_property
    def _ahead(self) -> Direction:
        """The weights after the pseudo-update, with the head's if it moves."""
        step = self._step
        head = {_HEAD + name: weight for name, weight in self._head.items()}
        # Backpropagate through the step's graph, and retain it for the real update.
        moved = {**self._weights, **head}
        live = {_FEATURES: step.features, _FEATURE_MAP: step.feature_map, **moved}
        terms = [(live[n] * s.detach()).sum() for n, s in self._slopes.items() if n not in head]
        if step.adjustment.loss is not None:
            terms.append(step.adjustment.loss)
        gradient = dict(_gradient(step, sum(terms[1:], terms[0]), moved, retain=True))
        for name in head.keys() & self._slopes.keys():
            gradient[name] = gradient[name] + self._slopes[name].detach()
        ahead = _along(moved, gradient, -self._inner_lr)
        return {name: weight.requires_grad_() for name, weight in ahead.items()}

    def head_ahead(self, features: Tensor, batch: Batch) -> Tensor:
        """The head's loss per sample, after the pseudo-update."""
        weights = {name: self._ahead[_HEAD + name] for name in self._head}
        return functional_call(self._step.objective.head, weights, (features, batch))

    def direction(self, inputs: Tensor, meta_loss: MetaLoss) -> Direction:
        """The gradient, after the pseudo-update, of a loss on a meta batch's embeddings.

        `inputs` is this worker's shard: images, or feature maps if only the neck looks ahead.
        """
        return _meta_gradient(self._step, self._ahead, self._neck_only, inputs, meta_loss)

    def gradient(self, direction: Direction) -> Tensor:
        """d(meta loss)/d(values) as [B], for the meta loss whose `direction` this is."""
        network = self._step.network
        # The fused attention kernels have no forward-mode derivative.
        with torch.no_grad(), forward_ad.dual_level(), sdpa_kernel(SDPBackend.MATH):
            duals = {
                name: forward_ad.make_dual(weight.detach(), direction[name])
                for name, weight in self._weights.items()
            }
            with quick_tangents(network.backbone.blocks(), network.worker):
                outputs = self._pass_with(duals)
            of_map, of_features = (forward_ad.unpack_dual(output).tangent for output in outputs)
            assert of_features is not None
            of_features = network.worker.gather(of_features)
        return self._through_loss(direction, of_map, of_features)

    def gradient_by_difference(self, direction: Direction, size: Tensor) -> tuple[Tensor, Tensor]:
        """Nearly `gradient`, for a third of its cost: from one plain pass at W + size * direction.

        Also returns how far that moved the embeddings, as a share of their norm.
        """
        step, of_map = self._step, None
        with torch.no_grad():
            feature_map, features = self._pass_with(_along(self._weights, direction, size))
            change = step.network.worker.gather(features) - step.features
            if _FEATURE_MAP in self._slopes:
                of_map = (feature_map - step.feature_map) / size
            moved = change.norm() / step.features.norm()
        return self._through_loss(direction, of_map, change / size), moved

    def _pass_with(self, weights: Direction) -> tuple[Tensor, Tensor]:
        """The step's own shard once more, through other weights: its feature map and embeddings."""
        step, network = self._step, self._step.network

        def passes() -> tuple[Tensor, Tensor]:
            feature_map = (
                step.feature_map if self._neck_only else network.trunk(step.images.detach())
            )
            return feature_map, network.neck(feature_map)

        # Stay in training mode, because BatchNorm's coupling of the samples is part of J. Use
        # copies of the running statistics, which must be updated only once a step.
        buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
        outputs: tuple[Tensor, Tensor] = _call_with(network, {**buffers, **weights}, passes)
        return outputs

    def _through_loss(
        self, direction: Direction, of_map: Tensor | None, of_features: Tensor
    ) -> Tensor:
        """The values' gradient, from how the direction moves the feature map and the embeddings."""
        tangents = {_FEATURES: of_features, **direction}
        if of_map is not None:
            tangents[_FEATURE_MAP] = of_map
        names = [n for n, slope in self._slopes.items() if n in tangents and slope.requires_grad]
        (gradient,) = torch.autograd.grad(
            [self._slopes[name] for name in names],
            self._values,
            [tangents[name] for name in names],
            retain_graph=True,
        )
        return -self._inner_lr * gradient


def direction_after_update(
    step: Step, inner_lr: Tensor, neck_only: bool, inputs: Tensor, meta_loss: MetaLoss
) -> Direction:
    """`LookAhead.direction` for the next step, whose gradient this step's stands in for."""
    weights = moving_weights(step, neck_only)
    gradient = {n: torch.zeros_like(w) if w.grad is None else w.grad for n, w in weights.items()}
    ahead = {name: w.requires_grad_() for name, w in _along(weights, gradient, -inner_lr).items()}
    return _meta_gradient(step, ahead, neck_only, inputs, meta_loss)


def moving_weights(step: Step, neck_only: bool) -> Direction:
    """The network's weights that a pseudo-update moves."""
    weights = {name: p for name, p in step.network.named_parameters() if p.requires_grad}
    if not neck_only:
        return weights
    # Autograd finds those that the neck uses, since layers' names vary.
    with step.network.evaluating():
        probe = step.network.neck(step.feature_map[:1].detach()).sum()
    used = torch.autograd.grad(probe, list(weights.values()), allow_unused=True)
    return {name: weights[name] for name, g in zip(weights, used, strict=True) if g is not None}


def finite(gradients: Tensor) -> Tensor:
    """The gradients, or zeros if any overflowed, as in float16 while the loss scale settles."""
    return torch.where(gradients.isfinite().all(), gradients, 0)


def weighted_sum(directions: Sequence[Direction], factors: Tensor) -> Direction:
    return {
        name: torch.stack([f * d[name] for f, d in zip(factors, directions, strict=True)]).sum(0)
        for name in directions[0]
    }


def _along(weights: Direction, direction: Direction, size: float | Tensor) -> Direction:
    if isinstance(size, Tensor):
        return {n: w.detach().addcmul(direction[n], size) for n, w in weights.items()}
    return {n: w.detach().add(direction[n], alpha=size) for n, w in weights.items()}


def _meta_gradient(
    step: Step, ahead: Direction, neck_only: bool, inputs: Tensor, meta_loss: MetaLoss
) -> Direction:
    network = step.network
    own = {name: weight for name, weight in ahead.items() if not name.startswith(_HEAD)}
    # Eval mode: batch statistics would normalise away the skew that the batch was mined for.
    with network.evaluating():
        features = functional_call(network, own, (inputs, neck_only))
    return _gradient(step, meta_loss(network.worker.gather(features)), ahead, retain=False)


def _gradient(step: Step, loss: Tensor, weights: Direction, retain: bool) -> Direction:
    worker, scale = step.network.worker, step.loss_scale
    parts = torch.autograd.grad(
        loss * scale, list(weights.values()), retain_graph=retain, materialize_grads=True
    )
    worker.average(parts)
    if worker.dtype == torch.float16:
        parts = tuple(part / scale for part in parts)
    return dict(zip(weights, parts, strict=True))


def _adjust_again(step: Step) -> Adjustment:
    """The adapter's result once more, with the same random numbers and no change of state."""
    network, adapter = step.network, step.network.backbone
    assert isinstance(adapter, Adapter)
    network.worker.seed(step.adapter_seed)
    buffers = {name: buffer.clone() for name, buffer in network.named_buffers()}
    adjustment: Adjustment = _call_with(network, buffers, lambda: adapter.adjust(step))
    return adjustment


class _Caller(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, function: Callable[[], Any]) -> Any:
        return function()


def _call_with(module: nn.Module, state: Mapping[str, Tensor], function: Callable[[], Any]) -> Any:
    """Call the function while the module has these tensors in place of its own."""
    renamed = {f"inner.{name}": tensor for name, tensor in state.items()}
    return functional_call(_Caller(module), renamed, (function,))
