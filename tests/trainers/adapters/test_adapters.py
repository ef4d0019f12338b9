"""Adapters against plain loops, in float64."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from testbed.studies import training_of
from tests.trainers.contract import trial_with
from tests.trainers.heads import head_formulas
from tests.trainers.pair_losses.pair_formulas import cosine
from tests.trainers.support import (
    META_SET,
    TRAIN_IMAGES,
    assert_identical,
    built_in,
    tiny_study,
)
from trainers.embed import embed
from trainers.worker import Worker

pytestmark = pytest.mark.usefixtures("in_float64")


def new_training(kind, name, **more):
    study = tiny_study(trial_with(kind, name) | more, META_SET)
    return training_of(study, Worker())


def warm_step(kind, name, **more):
    """An epoch in, so that what starts at zero has moved."""
    training = new_training(kind, name, **more)
    training.run_epoch()
    return training.backbone, training.forward(4, *next(training.begin_epoch(range(4, 8))), 0.05)


def assert_same(actual, expected, module):
    """In value, and in the gradient of every weight."""
    torch.testing.assert_close(actual, expected, rtol=1e-9, atol=1e-11)
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    mix = torch.linspace(1, 2, actual.numel()).reshape(actual.shape)
    gradients = [
        torch.autograd.grad(each, weights, mix, retain_graph=True, materialize_grads=True)
        for each in (actual, expected)
    ]
    assert any(gradient.any() for gradient in gradients[1])
    torch.testing.assert_close(*gradients, rtol=1e-8, atol=1e-10)


def cross_entropy(logits, labels):
    return sum(row.logsumexp(0) - row[k] for row, k in zip(logits, labels, strict=True)) / len(
        labels
    )


def against_uniform(logits):
    return sum(row.logsumexp(0) - row.mean() for row in logits) / len(logits)


def fixed(layer):
    return copy.deepcopy(layer).requires_grad_(False)


@pytest.mark.parametrize("penalty", [False, True])
def test_mixfairface(penalty):
    more = {"head": "cosface", "head.margin": 0.05, "adapter.penalty": penalty}
    adapter, step = warm_step("adapter", "mixfairface", **more)
    maps, features, partners = step.feature_map, step.features, adapter.partners.tolist()
    assert sorted(partners) == list(range(24)) != partners
    mixed = adapter.neck(torch.stack([(maps[j] + maps[k]) / 2 for j, k in enumerate(partners)]))
    cosines = [[cosine(f, centre) for centre in step.objective.head.centres] for f in features]
    owns = step.batch.identity.tolist()
    others = [(c, j) for j, row in enumerate(cosines) for k, c in enumerate(row) if k != owns[j]]
    closest, expected, penalised = sorted(others, key=lambda e: -e[0].item())[:24], [], 0
    for j, k in enumerate(partners):
        margin = cosine(mixed[j], features[k]) ** 2 - cosine(mixed[j], features[j]) ** 2
        own = [c**2 for c, row in closest if row == j and c < cosines[j][owns[j]] - 0.05]
        expected.append(margin + (sum(own) / len(own) if own and penalty else 0))
        penalised += bool(own)
    assert penalised
    assert_same(step.adjustment.margin, torch.stack(expected), adapter)


def test_debface():
    more = {"adapter.variations": ["group", "occluded"], "adapter.confusion_weight": 0.5}
    adapter, step = warm_step("adapter", "debface", **more)
    necks, classifiers, discriminator = adapter.auxiliary.values()
    blocks = [step.features, *(neck(step.feature_map.flatten(1)) for neck in necks)]
    centres, expected = step.objective.head.centres.detach(), 0
    for own, (name, classifier) in enumerate(
        zip(("group", "occluded"), classifiers, strict=True), 1
    ):
        expected += cross_entropy(classifier(blocks[own]), step.batch.variations[name])
        for other in {0, 1, 2} - {own}:
            expected += 0.5 * against_uniform(fixed(classifier)(blocks[other]))
        logits = [torch.stack([8 * cosine(f, centre) for centre in centres]) for f in blocks[own]]
        expected += 0.5 * against_uniform(logits)
    orders = [range(24), *adapter.shuffles]
    rows = [torch.cat([block[j] for block in blocks]) for j in range(24)]
    rows += [torch.cat([b[o[j]] for b, o in zip(blocks, orders, strict=True)]) for j in range(24)]
    rows = torch.stack(rows)
    expected += cross_entropy(discriminator(rows), [0] * 24 + [1] * 24)
    assert_same(
        step.adjustment.loss, expected + against_uniform(fixed(discriminator)(rows)), adapter
    )


def test_gac_evens_out_the_groups_spreads():
    adapter, step = warm_step("adapter", "gac")
    unit, batch, spreads = functional.normalize(step.features), step.batch, []
    for group in range(3):
        people = [
            unit[batch.identity == own] for own in batch.identity[batch.group == group].unique()
        ]
        spreads.append(sum(((p - p.mean(0)) ** 2).sum(1).mean() for p in people) / len(people))
    expected = 0.1 * sum(abs(spread - sum(spreads) / 3) for spread in spreads) / 3
    assert_same(step.adjustment.loss, expected, adapter)


@pytest.mark.parametrize(("threshold", "merges"), [(-1, True), (1, False)])
def test_gac_convolves_each_image_with_its_groups_kernel(threshold, merges):
    adapter, step = warm_step("adapter", "gac", **{"adapter.merge_threshold": threshold})
    assert adapter.merged.tolist() == [merges] * 4
    layer, masks, gates = adapter.backbone.convolutions[0], adapter.masks[0], adapter.gates[0]
    groups, expected = [2, 0, -1, 1, 0], []
    adapter.route(torch.tensor(groups))
    for image, group in zip(step.images, groups, strict=False):
        mask = masks.mean(0) if merges or group < 0 else masks[group]
        gate = 2 * (gates.mean(0) if group < 0 else gates[group]).sigmoid()
        output = functional.conv2d(image, layer.weight * (1 + mask), padding=1)
        expected.append(gate[:, None, None] * output)
    assert_same(layer(step.images[:5]), torch.stack(expected), adapter)


def test_gac_finds_a_scored_images_group_by_its_name():
    adapter, _ = warm_step("adapter", "gac", **{"adapter.merge_threshold": 1})
    labels = TRAIN_IMAGES.labels
    reordered = replace(
        labels, identity_groups=2 - labels.identity_groups, group_names=tuple("cba")
    )
    wrong = replace(labels, identity_groups=2 - labels.identity_groups)
    plain, same, other = (
        embed(adapter, replace(TRAIN_IMAGES, labels=each), Worker())
        for each in (labels, reordered, wrong)
    )
    assert np.array_equal(plain, same) and not np.allclose(plain, other)


def test_urface():
    adapter, step = warm_step("adapter", "urface_like", **{"adapter.variations": ["occlusion"]})
    raw = adapter.backbone.neck(step.feature_map)
    logits = adapter.confidences(step.feature_map.mean((2, 3)))
    units = [[part / part.norm() for part in row.chunk(2)] for row in raw]
    scaled = [
        torch.cat([8 * (3 * (z / 3).tanh()).exp() * u for z, u in zip(own, parts, strict=True)])
        for own, parts in zip(logits, units, strict=True)
    ]
    assert_same(step.features, torch.stack(scaled), adapter)
    (half,), (adversary,) = adapter.halves, adapter.auxiliary
    assert half.sum() == 1
    seen = torch.stack([torch.cat([half[0] * first, half[1] * second]) for first, second in units])
    learned = cross_entropy(adversary(seen.detach()), step.batch.variations["occlusion"])
    assert_same(
        step.adjustment.loss, learned + 2 * against_uniform(fixed(adversary)(seen)), adapter
    )


def test_deft_corrects_images_for_a_backbone_that_never_changes():
    before = copy.deepcopy(new_training("adapter", "deft_like").backbone.backbone.state_dict())
    adapter, step = warm_step("adapter", "deft_like")
    assert_identical(adapter.backbone.state_dict(), before)
    logits, corrections = adapter.blend(step.images), adapter.corrections(step.images)
    corrected = [
        image + sum(share * part for share, part in zip(z.softmax(0), own.chunk(3), strict=True))
        for image, z, own in zip(step.images, logits, corrections, strict=True)
    ]
    assert_same(step.features, adapter.backbone(torch.stack(corrected)), adapter)
    assert_same(step.adjustment.loss, cross_entropy(logits, step.batch.group), adapter)


def test_residual_balancing():
    adapter, step = warm_step("adapter", "domain_balancing_like")
    raw, centres = adapter.backbone.neck(step.feature_map), step.objective.head.centres
    gates = (1 + adapter.gate(step.feature_map.mean((2, 3))).exp()).log()
    assert_same(step.features, raw + gates * adapter.residual(raw), adapter)
    rarities = [head_formulas.rarity(centres, own, scale=8) for own in step.batch.identity]
    expected = sum((gate[0] - beta) ** 2 for gate, beta in zip(gates, rarities, strict=True)) / 24
    assert_same(step.adjustment.loss, 0.01 * expected, adapter)


@pytest.mark.parametrize("name", built_in("adapter"))
def test_saved_weights_give_the_same_embeddings_and_are_bare_where_they_can_be(name):
    (adapter, _), fresh = warm_step("adapter", name), new_training("adapter", name).backbone
    saved = adapter.saved_weights()
    fresh.load_saved(saved)
    assert np.array_equal(*(embed(each, TRAIN_IMAGES, Worker()) for each in (adapter, fresh)))
    is_bare = saved.keys() == adapter.backbone.state_dict().keys()
    assert is_bare == (name in ("mixfairface", "debface"))
