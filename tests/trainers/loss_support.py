"""Small batches of embeddings, and comparisons of losses with their gradients."""

import torch

from tests.trainers.support import (
    build,
    built_in,
    make_batch,
    make_context,
)
from trainers.objective import Objective

CONTEXT = make_context(
    [[10, 20, 5, 5, 20], [4, 6, 10], [10]], embedding_size=6, scale=64.0, trial={"adapter.parts": 2}
)


def batch_of(identity):
    return make_batch(identity, CONTEXT.identity_groups[identity])


# Identity 4 has no positive, and identity 8 is alone in its group.
RAGGED = batch_of([0, 5, 1, 0, 2, 8, 3, 6, 1, 0, 4, 7, 2, 5, 3, 8, 6, 7, 3, 3])
EVEN = batch_of([*range(9), *range(9)])


def embeddings(batch, dtype=torch.float64):
    """Loose clusters, so that mining keeps some pairs and drops others. Norms vary widely."""
    torch.manual_seed(1)
    size = len(batch.identity)
    directions = torch.randn(9, 6)[batch.identity] + 0.7 * torch.randn(size, 6)
    norms = torch.logspace(0, 2.2, size)[torch.randperm(size), None]
    return (norms * directions / directions.norm(dim=1, keepdim=True)).to(dtype).requires_grad_()


def make_head(name, **settings):
    return build("head", name, CONTEXT, **settings).double()


def make_objective(head, pair_loss=None, weighting=None, **settings):
    return Objective(
        build("head", head, CONTEXT),
        pair_loss and build("pair_loss", pair_loss, CONTEXT, **settings),
        weighting and build("weighting", weighting, CONTEXT),
    )


def assert_same_loss(actual, expected, *inputs):
    """Equal values, and equal gradients under unequal weights for the samples."""
    assert expected.abs().sum() > 0
    torch.testing.assert_close(actual, expected, rtol=1e-11, atol=1e-11)
    weights = torch.linspace(1, 2, actual.numel(), dtype=torch.float64).reshape(actual.shape)
    gradients = [torch.autograd.grad(loss, inputs, weights) for loss in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-10, atol=1e-10)


def assert_finite(loss, *inputs):
    assert loss.isfinite().all()
    for gradient in torch.autograd.grad(loss.sum(), inputs):
        assert gradient.isfinite().all()


SAMPLINGS = ["all", "within_group", "hard", "semi_hard", "multi_similarity"]
PAIR_LOSSES = [("descon", {"sampling": sampling}) for sampling in SAMPLINGS] + [
    (name, {}) for name in built_in("pair_loss") if name != "descon"
]
