"""Checks what components return while they take a step, without calling them a second time.

Broadcasting and autograd accept most mistakes in silence: a loss of shape [B, 1] becomes a [B, B]
matrix, and a detached one trains exactly as no loss does.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor, nn

from analysis.errors import InputError, name_some
from trainers.adapters.base import Adapter
from trainers.backbones.base import Embedder
from trainers.component import Batch, Component
from trainers.contract.gradients import NonFiniteOrigins, are_finite, depends_on
from trainers.heads.base import CosineHead, Head
from trainers.meta.base import Meta
from trainers.objective import Adjustment
from trainers.pair_losses.base import PairLoss
from trainers.plugins.places import Place, place_of_definition
from trainers.plugins.sources import is_reserved
from trainers.step import Step
from trainers.weightings import Weighting

_CUT_OFF = "Look for detach(), no_grad(), item(), NumPy, a comparison or torch.tensor(...)"


class ContractError(InputError):
    """A component returned something that would train wrongly. The message names its line."""


def plug_ins_of(model: nn.Module) -> list[nn.Module]:
    """The components in it that are the user's own."""
    components = (each for each in model.modules() if isinstance(each, Component))
    return [each for each in components if _is_users(type(each))]


@contextmanager
def held_to_contract(components: Sequence[nn.Module], model: nn.Module) -> Iterator[list[str]]:
    """Check every call of these components of the model, in a block that takes one step.

    It yields a list for the warnings. The step must not scale its loss, as float16 does, since its
    gradients may then overflow by design.
    """
    warnings: list[str] = []
    origins = NonFiniteOrigins()
    with ExitStack() as patches:
        # On the class, so that a copy of a component is checked as itself.
        for own in set(map(type, components)):
            for method, rule in (rule[1:] for rule in _RULES if issubclass(own, rule[0])):
                checked = _checked(getattr(own, method), method, rule, warnings, origins)
                patches.enter_context(mock.patch.object(own, method, checked))
        yield warnings
    if not are_finite(weight.grad for weight in model.parameters()):
        # An earlier one may have been masked since.
        for call, operation, place in reversed(origins.found):
            fault = f"has a gradient that is NaN or infinite, from `{operation}`"
            advice = "Keep roots, logarithms, acos and divisors away from where they have no slope"
            message = f"{call.name} {fault}. {advice}, as with clamp(min=1e-12)."
            raise ContractError((place or call.place).quoted(message))
    for network in (each for each in components if isinstance(each, Embedder)):
        trained = {name: each for name, each in network.named_parameters() if each.requires_grad}
        if cut_off := [name for name, weight in trained.items() if weight.grad is None]:
            name, place = type(network).__name__, place_of_definition(type(network))
            if len(cut_off) == len(trained):
                message = f"no gradient reaches the weights of {name}. {_CUT_OFF}."
                raise ContractError(place.quoted(message))
            warnings.append(f"{place}: no gradient reaches {name_some(cut_off)} of {name}.")


@dataclass(frozen=True)
class _Call:
    """One call of a component's method, and the checks that the rules are made of."""

    component: Any
    method: str
    inputs: Sequence[Tensor]
    warnings: list[str]
    origins: NonFiniteOrigins

    @property
    def name(self) -> str:
        return f"{type(self.component).__name__}.{self.method}"

    @property
    def place(self) -> Place:
        function = getattr(type(self.component), self.method)
        return place_of_definition(function if _is_users(function) else type(self.component))

    def refuse(self, fault: str) -> NoReturn:
        raise ContractError(self.place.quoted(f"{self.name} {fault}."))

    def warn(self, doubt: str) -> None:
        if (warning := f"{self.place}: {self.name} {doubt}.") not in self.warnings:
            self.warnings.append(warning)

    def expect(self, value: Any, shape: Sequence[int], what: str) -> Tensor:
        """Check that it is a finite tensor of this shape. `what` says what it should hold."""
        if not isinstance(value, Tensor) or list(value.shape) != list(shape):
            self.refuse(f"must give {what}, as {_of_shape(shape)}, but gave {_describe(value)}")
        # A network that has diverged is not this call's fault.
        if not are_finite([value]) and are_finite([*self.inputs, *self.component.parameters()]):
            count = int((~value.isfinite()).sum())
            self.refuse(f"gave NaN or infinity, in {count} of {value.numel()} values")
        self.origins.watch(self, value, self.inputs)
        return value

    def expect_gradient(self, loss: Tensor, source: Tensor, name: str) -> None:
        if not (torch.is_grad_enabled() and source.requires_grad):
            return
        if not loss.any():
            self.warn(
                "gave 0 for every sample. Unless that is a warm-up, or a margin that this batch "
                "happens to keep, it trains nothing"
            )
        elif not depends_on(loss, [source]):
            fault = f"gave a result that has no gradient with respect to `{name}`"
            self.refuse(f"{fault}, so it cannot train the backbone. {_CUT_OFF}")

    def expect_unchanged(self, buffers: Mapping[str, Tensor]) -> None:
        now = dict(self.component.named_buffers(recurse=False))
        for name, before in buffers.items():
            if name in now and not torch.equal(now[name].nan_to_num(), before.nan_to_num()):
                self.warn(
                    f"changes the buffer `{name}`, but may be called several times in a step. "
                    "Change it in `after_step`"
                )

    def expect_adjustment(self, value: Any, step: Step) -> None:
        if not isinstance(value, Adjustment):
            self.refuse(f"must return a fairsweep.Adjustment, but gave {_describe(value)}")
        for name, part in (("margin", value.margin), ("weight", value.weight)):
            if part is not None:
                self.expect(part, [len(step.features)], f"a `{name}` for each sample")
        if value.loss is not None:
            loss = self.expect(value.loss, [], "one `loss` for the batch")
            if torch.is_grad_enabled() and not loss.requires_grad and loss.any():
                self.refuse(f"gave a `loss` that has no gradient, so it trains nothing. {_CUT_OFF}")


def _checked(
    original: Callable[..., Any],
    method: str,
    rule: Callable[..., None],
    warnings: list[str],
    origins: NonFiniteOrigins,
) -> Callable[..., Any]:
    @functools.wraps(original)
    def call(component: nn.Module, *arguments: Any, **named: Any) -> Any:
        # Under `torch.func.vmap` and its like, a tensor's values cannot be read.
        if torch._C._are_functorch_transforms_active():
            return original(component, *arguments, **named)
        is_pure = isinstance(component, Head | PairLoss | Weighting)
        before = {k: v.clone() for k, v in component.named_buffers(recurse=False) if is_pure}
        # So that each operation remembers its line.
        with torch.autograd.set_detect_anomaly(True, check_nan=False):
            result = original(component, *arguments, **named)
        given = inspect.signature(original).bind(component, *arguments, **named).args[1:]
        made = _Call(component, method, list(_tensors_in(given)), warnings, origins)
        rule(made, result, *given)
        made.expect_unchanged(before)
        return result

    return call


def _losses(call: _Call, result: Any, features: Tensor, *others: Any) -> None:
    losses = call.expect(result, [len(features)], "a loss for each sample")
    call.expect_gradient(losses, features, "features")


def _head_losses(
    call: _Call, result: Any, features: Tensor, batch: Batch, margin: Tensor | None = None
) -> None:
    _losses(call, result, features)
    is_learned = margin is not None and margin.requires_grad and result.requires_grad
    if margin is not None and is_learned and not depends_on(result, [margin]):
        call.refuse(
            "does not use its `margin`, so the method that supplies it would change nothing. "
            "Subtract it from each target cosine"
        )


def _lowered(call: _Call, result: Any, cosine: Tensor, *others: Any) -> None:
    lowered = call.expect(result, [len(cosine)], "a target cosine for each sample")
    call.expect_gradient(lowered, cosine, "cosine")


def _weights(call: _Call, result: Any, batch: Batch, *others: Any) -> None:
    call.expect(result, [len(batch.identity)], "a weight for each sample")


def _adjustment(call: _Call, result: Any, step: Step, *others: Any) -> None:
    call.expect_adjustment(result, step)


def _feature_map(call: _Call, result: Any, images: Tensor, *others: Any) -> None:
    # Its `neck` may take any object, but a tensor is cut into shards and batches.
    if isinstance(result, Tensor):
        call.expect(result, [len(images), *result.shape[1:]], "a feature map for each image")
    elif result is None:
        call.refuse("must give a feature map, but gave None")


def _embeddings(call: _Call, result: Any, feature_map: Any, *others: Any) -> None:
    if isinstance(feature_map, Tensor):
        shape = [len(feature_map), call.component.context.embedding_size]
        call.expect(result, shape, "an embedding of `embedding_size` for each image")


# For each kind of component: a method, and the rule that takes its result and its arguments.
_RULES: list[tuple[type, str, Callable[..., None]]] = [
    (Head, "forward", _head_losses),
    (CosineHead, "lower", _lowered),
    (PairLoss, "forward", _losses),
    (Weighting, "forward", _weights),
    (Embedder, "trunk", _feature_map),
    (Embedder, "neck", _embeddings),
    (Adapter, "adjust", _adjustment),
    (Meta, "forward", _adjustment),
]


def _is_users(definition: Any) -> bool:
    return definition.__module__ == "__main__" or not is_reserved(definition.__module__)


def _tensors_in(arguments: Iterable[Any]) -> Iterator[Tensor]:
    for each in arguments:
        values = (each.features, each.feature_map) if isinstance(each, Step) else (each,)
        yield from (value for value in values if isinstance(value, Tensor))


def _of_shape(shape: Sequence[int]) -> str:
    return f"a tensor of shape {list(shape)}" if len(shape) else "a scalar tensor"


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return _of_shape(value.shape)
    return "None" if value is None else f"a {type(value).__name__}"
