import copy
from dataclasses import replace

import torch
from torch.func import functional_call
from torch.nn import functional

from tests.trainers.support import make_meta_training
from trainers.objective import Adjustment

INNER_LR = 0.05


def warm_step(trial):
    """A training one epoch in, so that its classifiers know something, and its next step."""
    training = make_meta_training(trial)
    training.run_epoch()
    images, batch = next(training.begin_epoch(range(4, 8)))
    return training, training.forward(4, images, batch, INNER_LR)


def reference_meta_loss(step, margin, meta_images, loss_of, only=""):
    """The meta loss as the paper writes it, with nothing shared with the code under test."""
    network = copy.deepcopy(step.network)
    weights = {
        name: p for name, p in network.named_parameters() if p.requires_grad and only in name
    }
    feature_map = network.train().trunk(step.images)
    features, extra = network.neck(feature_map), None
    if step.adjustment.loss is not None:
        again = replace(step, network=network, feature_map=feature_map, features=features)
        extra = network.backbone.adjust(again).loss
    loss = step.objective(features, step.batch, Adjustment(margin, loss=extra))["loss"]
    gradient = torch.autograd.grad(
        loss, list(weights.values()), create_graph=True, materialize_grads=True
    )
    ahead = {n: w - INNER_LR * g for (n, w), g in zip(weights.items(), gradient, strict=True)}
    # The running statistics as they are after the step's one forward pass.
    return loss_of(functional_call(copy.deepcopy(step.network).eval(), ahead, (meta_images,)))


def meta_problem(step):
    generator = torch.Generator().manual_seed(1)
    images = torch.rand(step.images.shape, generator=generator) * 2 - 1
    weight = torch.randn(step.features.shape[1], 3, generator=generator)
    labels = torch.arange(len(images)) % 3
    margin = 0.1 * torch.rand(len(images), generator=generator)
    return (
        margin,
        images,
        lambda f: functional.cross_entropy(functional.normalize(f) @ weight, labels),
    )


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def class_margins(training, step, alpha=0.45):
    sizes = training.meta.context.identity_sizes
    return torch.tensor([alpha / sizes[identity] ** 0.25 for identity in step.batch.identity])
