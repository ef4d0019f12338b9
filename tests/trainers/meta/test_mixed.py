"""MvCoM's cheap forms against double backward, forward mode and plain loops."""

import copy
from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from tests.trainers.meta.support import (
    INNER_LR,
    class_margins,
    meta_problem,
    reference_meta_loss,
    relative_error,
    warm_step,
)
from tests.trainers.support import make_meta_training, meta_study
from trainers.meta.look_ahead import LookAhead
from trainers.meta.running_direction import RunningDirection
from trainers.meta.variation_classifiers import VariationClassifiers

WEIGHTS = {"blur": 0.5, "group": 2.0}
# In bfloat16 both sides of the comparison are rough, and so small a network averages little.
TOLERANCES = {"fp32": 0.15, "fp16": 0.18, "bf16": 0.4}


def one_step(**keys):
    """Without momentum, so that the step's own pool alone gives the direction."""
    meta = {"weights": WEIGHTS, "variations": [*WEIGHTS], "momentum": 0, "inner_lr": None, **keys}
    trial = {"head": "cosface", "head.scale": 8, "backbone.dropout": 0.3}
    return warm_step(trial | {"meta": {"name": "mvcom", **meta}})


def mixed_loss(classifiers, step, features, is_raw=False):
    """As the manual writes it. The pool has 12 images, and each variation mines 6 of them."""
    labels, total = step.prepared_batch("pool")[1].variations, 0
    before_the_pseudo_update = copy.deepcopy(step.network).eval()(step.prepared_tensor("pool"))
    for name, weight in WEIGHTS.items():
        logits, left, picks = classifiers(name, before_the_pseudo_update), list(range(12)), []
        for anchor in classifiers(name, step.features[:6]):
            picks.append(max(left, key=(logits - anchor).norm(dim=1).tolist().__getitem__))
            left.remove(picks[-1])
        loss = functional.cross_entropy(classifiers(name, features[picks]), labels[name][picks])
        (slopes,) = torch.autograd.grad(loss, features, retain_graph=True)
        rms = (6 * slopes[picks].norm(dim=1) * features[picks].norm(dim=1)).square().mean().sqrt()
        total = total + (weight**2 * loss if is_raw else weight * loss / rms.detach())
    return total


@pytest.mark.parametrize(("scaling", "rate"), [("normalised", 0.05), ("raw", 30)])
def test_with_a_short_stride_the_margin_is_that_of_double_backward(in_float64, scaling, rate):
    training, step = one_step(scaling=scaling, lr=rate, clip="symmetric", max_residual=0.02)
    meta, margins = training.meta, class_margins(training, step)
    offset = (margins - step.objective.head.margin).requires_grad_()
    loss = reference_meta_loss(
        step,
        offset,
        step.prepared_tensor("pool"),
        lambda features: mixed_loss(meta.classifiers, step, features, scaling == "raw"),
    )
    (gradient,) = torch.autograd.grad(loss, offset)
    if scaling == "normalised":
        rms = gradient.square().mean().sqrt()
        gradient = gradient / rms * (0.5**2 + 2.0**2) ** 0.5
    expected = (-rate * gradient).clamp(-0.05, 0.05)
    assert (expected.abs() < 0.05).sum() > 0 and expected.abs().max() > 1e-3

    meta.form.direction.stride.fill_(1e-7)
    found = meta(step).margin + step.objective.head.margin - margins
    assert relative_error(found, expected) < 1e-4


def test_the_lagged_direction_is_taken_a_pseudo_update_beyond_the_real_one(in_float64):
    training, step = one_step(form="lagged", batch_size=6)
    training.update(step)
    ahead = copy.deepcopy(step.network).eval()
    with torch.no_grad():
        for moved, weight in zip(ahead.parameters(), step.network.parameters(), strict=True):
            moved -= INNER_LR * weight.grad
    loss = mixed_loss(training.meta.classifiers, step, ahead(step.prepared_tensor("pool")))
    weights = dict(ahead.named_parameters())
    expected = dict(zip(weights, torch.autograd.grad(loss, list(weights.values())), strict=True))
    torch.testing.assert_close(training.meta.form.direction.get_extra_state(), expected)


def test_the_direction_is_a_weighted_mean_that_skips_an_overflow():
    direction, values = RunningDirection(0.8), [3.0, torch.inf, -1.0, 4.0]
    for value in values:
        direction.add({"w": torch.tensor([value, 1.0])})
    mean = (0.64 * 3 - 0.8 * 1 + 4) / (0.64 + 0.8 + 1)
    assert direction.get_extra_state()["w"].tolist() == pytest.approx([mean, 1])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("first_stride", [1e-4, 100])
def test_the_stride_settles_where_a_difference_follows_forward_mode(
    device, precision, first_stride
):
    trial = {"head": "cosface", "head.scale": 4, "backbone.dropout": 0.3}
    training = make_meta_training(trial, device=torch.device(device), precision=precision)
    direction, found, expected = RunningDirection(0).to(device), [], []
    direction.stride.fill_(first_stride)
    for images, batch in training.begin_epoch(range(4)):
        step = training.forward(0, images, batch, INNER_LR, {})
        margin, pool, loss_of = meta_problem(step)
        scaled = replace(step, loss_scale=step.loss_scale.clamp(max=256))
        look = LookAhead(scaled, margin.to(device), INNER_LR)
        newest = look.direction(pool.to(device), lambda f, of=loss_of: of(f.cpu()).to(device))
        direction.add(newest)
        found.append([direction.gradient(look) for _ in range(5)][-1])
        expected.append(look.gradient(newest))
    assert relative_error(torch.cat(found), torch.cat(expected)) < TOLERANCES[precision]


def test_each_class_of_the_steps_own_batch_weighs_the_same():
    torch.manual_seed(0)
    features, labels = torch.randn(12, 5), torch.tensor([0] * 8 + [2] * 3 + [-1])
    classifiers = VariationClassifiers({"pose": "abc"}, 5, 1e-3)
    torch.nn.init.normal_(classifiers.layers[0].weight)
    logits = classifiers("pose", features)
    loss = functional.cross_entropy(
        logits, labels, torch.tensor([1 / 8, 0, 1 / 3]), ignore_index=-1
    )
    (expected,) = torch.autograd.grad(loss, classifiers.layers[0].weight)
    accuracy = classifiers.learn({"pose": (features, labels)}, balance=True)["pose"]
    torch.testing.assert_close(classifiers.layers[0].weight.grad, expected)
    recalls = [(logits.argmax(1)[labels == each] == each).float().mean() for each in (0, 2)]
    torch.testing.assert_close(accuracy, sum(recalls) / 2)


def test_a_cheap_forms_pool_is_never_larger_than_a_batch():
    training = make_meta_training({"meta.batch_size": 12, "meta.warmup": 0})
    step = training.forward(0, *next(training.begin_epoch(range(1))), INNER_LR)
    assert len(step.prepared_tensor("pool")) == len(step.images) == 24


@pytest.mark.parametrize(
    ("keys", "pool"),
    [
        ({}, 2),
        ({"meta.form": "lagged"}, 2),
        ({"meta.form": "per_variation"}, 4),
        ({"meta.pool": 3}, 3),
    ],
)
def test_the_pools_default_follows_the_form(keys, pool):
    assert meta_study(keys).cells[0].settings({})["meta.pool"] == pool


def test_only_the_cheap_forms_have_a_momentum():
    exact = meta_study({"meta.form": "per_variation"}).cells[0].settings({})
    assert "meta.momentum" not in exact and meta_study().cells[0].settings({})["meta.momentum"]
