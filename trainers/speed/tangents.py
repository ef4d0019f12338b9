"""Quicker forward-mode derivatives for BatchNorm and PReLU.

PyTorch composes theirs from a dozen or more passes over the activations. These give the same
numbers in a few. Every other operation keeps PyTorch's own rule.
"""

import torch
from torch import Tensor
from torch.autograd.forward_ad import make_dual, unpack_dual
from torch.nn import functional

from trainers.speed.rules import Rules, per_channel


def tangent_rules() -> Rules:
    return Rules({functional.batch_norm: _batch_norm, functional.prelu: _prelu})


def _batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    if not training:
        # PyTorch's own rule gives a half-precision output a tangent in float32.
        output, tangent = unpack_dual(
            functional.batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
        )
        return output if tangent is None else make_dual(output, tangent.to(output.dtype))
    if weight is None or bias is None:
        return None
    (x, dx), (weight, dweight), (bias, dbias) = map(unpack_dual, (input, weight, bias))
    if dx is None or dweight is None or dbias is None:
        return None
    output, mean, inverse_std = torch.native_batch_norm(x, weight, bias, None, None, True, 0.0, eps)
    # Normalisation has a symmetric Jacobian, so its backward kernel also carries a tangent forward.
    tangent, _, _ = torch.ops.aten.native_batch_norm_backward(
        dx, x, weight, None, None, mean, inverse_std, True, eps, [True, False, False]
    )
    slope = dweight * inverse_std
    tangent.addcmul_(x, per_channel(slope, x)).add_(per_channel(dbias - mean * slope, x))
    return make_dual(output, tangent)


def _prelu(input: Tensor, weight: Tensor) -> Tensor | None:
    (x, dx), (weight, dweight) = unpack_dual(input), unpack_dual(weight)
    if dx is None or dweight is None:
        return None
    where_positive = torch.ops.aten.threshold_backward(dx, x, 0)
    tangent = where_positive.lerp(dx, per_channel(weight, x))
    tangent.addcmul_(x.clamp(max=0), per_channel(dweight, x))
    return make_dual(torch.prelu(x, weight.to(x.dtype)), tangent)
